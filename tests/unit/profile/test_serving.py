import pytest

from envbuild import InputError, check, load_profiles
from envbuild.profile.writer import dump_profile


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("python serve.py --name 'a b'", ("python", "serve.py", "--name", "a b")),
        ("[serve, --port, 8080, '']", ("serve", "--port", "8080", "")),
        ("bash -c 'echo $HOME | wc'", ("bash", "-c", "echo $HOME | wc")),
    ],
)
def test_a_command_is_a_list_or_is_split_as_a_shell_would(profile_with, text, words):
    assert profile_with(f"command: {text}").command == words


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("command: prepare && serve", "needs a shell"),
        ('command: serve --port "$PORT"', "needs a shell"),
        ("entrypoint: A=1 serve", "needs a shell"),
        ("command: serve 'a", "not closed"),
        ("workdir: app", "not absolute"),
        ("user: a b", "not a user"),
        ("ports: ['8080:80']", "not a port of the image"),
        ("ports: [70000]", "not a port"),
        ("labels: {envbuild.name: x}", "sets `envbuild.name` itself"),
        ("secrets: [HF_TOKEN=abc]", r"p\.yaml:4: this is not a variable's name"),
        ("conda: [nvidia::cudnn]", "names the channel nvidia"),
        ("conda: [python=3.9]", "the key `python`"),
    ],
)
def test_a_wrong_value_is_refused(profile_with, line, message):
    with pytest.raises(InputError, match=message):
        profile_with(line)


def test_a_childs_command_replaces_its_parents_and_all_survives_being_written(profile_with, write):
    profile_with(
        "entrypoint: a\ncommand: b c\nports: 80-81\nlabels: {x: 1}\nconda: FFmpeg >= 6, <7, git", "parent.yaml"
    )
    child = profile_with("extends: parent.yaml\nentrypoint: []\ncommand: d\nports: [53/UDP]\nworkdir: /app/\nuser: 1:2")
    assert (child.entrypoint, child.command, child.ports) == ((), ("d",), ("80/tcp", "81/tcp", "53/udp"))
    assert child.conda == ("ffmpeg>=6,<7", "git")
    assert load_profiles(write("p.yaml", dump_profile(child))) == [child]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("secrets: [TOKEN]\nenv: {TOKEN: x}\nrun: [a]", "secret-in-image"),
        ("conda: [pytorch]", "second-copy"),
        ("conda: [cudnn>=8]", "second-copy"),
        ("conda: [cuda-nvcc]", "second-copy"),
    ],
)
def test_check_refuses(profile_with, text, code):
    assert [error.code for error in check(profile_with(text)).errors] == [code]
