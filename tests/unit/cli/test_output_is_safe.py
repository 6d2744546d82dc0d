"""No command prints or writes a secret, or prints what a terminal would obey."""

import re
import signal
import sys
import threading
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envbuild.cli import console, main
from envbuild.common import masking
from envbuild.common.errors import EnvbuildError
from envbuild.plan.project import list_folder
from envbuild.project.folders.listing import Purpose
from envbuild.project.folders.notices import notices
from tests.rig.site import SMALL_2
from tests.unit.fuzzing import quick, text_of

# Where people put a secret. HOST is a server that has nothing.
PLACES = [
    {"p.yaml": "indexes: 'http://me:SECRET@HOST/simple'\npackages: [a]"},
    {"p.yaml": "indexes: 'http://me:${LOGIN}@HOST/simple'\npackages: [a]", "$LOGIN": "SECRET"},
    {"p.yaml": "indexes: 'ftp://me:SECRET@HOST/simple'"},
    {"p.yaml": "indexs: 'http://me:SECRET@HOST/simple'"},
    {"p.yaml": "find_links: 'http://HOST/wheels?token=SECRET'\npackages: [a]"},
    {"p.yaml": "packages: ['a @ http://me:SECRET@HOST/a-1-py3-none-any.whl']"},
    {"p.yaml": "packages: ['a @ git+http://me:SECRET@HOST/a.git ; no marker']"},
    {"p.yaml": "env: {HF_TOKEN: 'SECRET'}"},
    {"p.yaml": "env: {HF_TOKEN: 'SECRET', HF_TOKEN: 'SECRET'}"},
    {"p.yaml": "env: [HF_TOKEN=SECRET"},
    {"p.yaml": "env:\n  HF_TOKEN: SECRET: x"},
    {"p.yaml": "run: ['curl -u me:SECRET http://HOST/']"},
    {"p.yaml": "secrets: [LOGIN]\nrun: [fetch]", "$LOGIN": "SECRET"},
    {"p.yaml": "secrets: ['LOGIN=SECRET']\nrun: [fetch]"},
    {"p.yaml": "image: 'me:SECRET@HOST/team/a'"},
    {"p.yaml": "requirements: [r.txt]", "r.txt": "--extra-index-url http://me:SECRET@HOST/simple\na"},
    {"p.yaml": "requirements: [r.txt]", "r.txt": "--no-such-option http://me:SECRET@HOST/simple"},
    {"envbuild.yaml": "index_url: http://me:SECRET@HOST: x"},
    {"envbuild.yaml": "apt_mirror: ['http://me:SECRET@HOST']"},
    {"$ENVBUILD_INDEX_URL": "http://me:SECRET@HOST/simple"},
    {"$ENVBUILD_CONDA_URL": "http://HOST/t/SECRET/conda-forge"},
    {"Dockerfile": "FROM python:3.11\nENV HF_TOKEN=SECRET\nRUN pip install torch -i http://me:SECRET@HOST/simple"},
]
COMMANDS = [
    "check p.yaml",
    "check p.yaml --json",
    "--debug lock p.yaml",
    "--debug build p.yaml --no-gpu --json --junit=written.xml",
    "render p.yaml",
    "ci gitlab p.yaml",
    "init --from r.txt -o written.yaml",
    "init --from Dockerfile -o written.yaml",
]
CORE = "s3cr3tValue"
SECRETS = st.tuples(text_of(["A", "9", "-"], 3), text_of(["z", "0", "_", "+", "=", "!", "."], 4)).map(CORE.join)
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")
HOSTILE = "a\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.fixture
def envbuild(monkeypatch, capfd, server, tmp_path):
    """Runs the whole command in this process, against a server that has nothing. Returns all that it printed."""
    for name in ("INDEX_URL", "TORCH_INDEX_URL", "CONDA_URL"):
        monkeypatch.setenv(f"ENVBUILD_{name}", server.url)
    monkeypatch.setenv("ENVBUILD_REGISTRY_MIRROR", server.url.removeprefix("http://"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr(console, "debug", False)

    def envbuild(*arguments):
        monkeypatch.setattr(masking, "_secrets", {})
        monkeypatch.setattr(console, "CANCELLED", threading.Event())
        monkeypatch.setattr(sys, "argv", ["envbuild", *arguments])
        with pytest.raises(SystemExit):
            main()
        printed = capfd.readouterr()
        return printed.out + printed.err

    return envbuild


@pytest.mark.parametrize("place", PLACES, ids=range(len(PLACES)))
@settings(quick, max_examples=3)
@given(secret=SECRETS)
def test_no_secret_is_in_any_output(envbuild, server, tmp_path_factory, place, secret):
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, text in ({"p.yaml": ""} | place).items():
            text = text.replace("SECRET", secret).replace("HOST", server.url.removeprefix("http://"))
            if name.startswith("$"):
                patch.setenv(name[1:], text)
            else:
                (folder / name).write_text(SMALL_2 + text if name == "p.yaml" else text)
        for command in COMMANDS:
            output = envbuild(*command.split())
            for written in folder.glob("written.*"):
                output += written.read_text()
                written.unlink()
            assert output
            assert CORE not in output, command


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "NAME.yaml"],
        ["check", "NAME.yaml", "--json"],
        ["check", "missing-NAME.yaml"],
        ["check", "."],
        ["check", "p.yaml"],
        ["--debug", "lock", "p.yaml"],
        ["build", "p.yaml", "NAME.yaml", "--no-gpu"],
        ["init", "--torch=2.4", "-o", "new-NAME.yaml"],
        ["init", "--from", "NAME.txt"],
        ["validate", "NAME.sif"],
        ["check", "p.yaml", "--NAME"],
        ["cache", "--cache-dir", "NAME"],
    ],
    ids=" ".join,
)
def test_a_files_name_cannot_steer_the_terminal(envbuild, write, arguments):
    write(f"{HOSTILE}.yaml", SMALL_2 + "env: {OMP_NUM_THREADS: 1}")
    write(f"{HOSTILE}.txt", "torch==2.4.1\n")
    write("p.yaml", SMALL_2 + f"packages: ['file:./{quote(HOSTILE)}']")
    output = envbuild(*(argument.replace("NAME", HOSTILE) for argument in arguments))
    assert output
    assert not CONTROL.search(output)


def test_a_name_in_a_folder_stays_on_its_line(write, profile_with, tmp_path):
    write(f"{HOSTILE}\npassed/.env")
    (notice,) = notices(list_folder(tmp_path, Purpose.COPY, profile_with(), tmp_path / "store"))
    assert r"a\x1b]0;title\x07\x9b2J\r\u202e\npassed/.env" in notice


def test_a_tools_colours_are_dropped_and_its_other_codes_are_spelled_out(capsys):
    console.Terminal(verbose=True).detail("10%\r\x1b[91mno such file\x1b[0m \x1b]0;x\x07\r\n")
    assert capsys.readouterr().err == "  no such file \\x1b]0;x\\x07\n"
    assert EnvbuildError("\x1b[91mfailed\x1b[0m\r\nhere").message == "failed\nhere"
