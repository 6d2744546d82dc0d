"""Nothing of the user's is lost or leaked, and what is hashed is what is built."""

import gzip
import io
import json
import os
import subprocess
import tarfile
import time

import pytest

from envbuild.apptainer.record import SifRecord
from envbuild.common import documents
from envbuild.common.files import sha256_of
from envbuild.oci.artifacts import artifacts_of
from envbuild.store.pruning import prune_files
from scripts.private_engine import wait_until
from tests.rig import packages
from tests.rig.published import published
from tests.rig.site import SMALL

STORE_NAMES = ["files", "partial", "hashes", "tools", "locks", "scratch", "reports", "uv", "conda", "layers", "records"]
SECRET = "do-not-ship-Secret"


def contents(archive):
    """All the bytes in a tar file, with those of its gzipped members unpacked."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        members = [tar.extractfile(member).read() for member in tar if member.isfile()]
    return b"".join(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data for data in members)


@pytest.mark.large
def test_the_users_folders_survive_under_every_name_of_the_store(site):
    disk = site.folder.parent / "disk"
    (site.folder.parent / "linked/scratch").mkdir(parents=True)
    disk.mkdir()
    (disk / "scratch").symlink_to("../linked/scratch")
    names = ["run-42/epoch9.pt", "notes.txt", "a" * 64, "scratch.lock", "tmpabcdefgh/held", "envbuild-0-0/own"]
    own = [site.write(disk / folder / name, "mine") for folder in STORE_NAMES for name in names]
    site.env["ENVBUILD_CACHE_DIR"] = str(disk)
    site.write("p.yaml", SMALL + "packages: [tiny]\nenv: {OWN: folders}\n")
    site("lock", "p.yaml")
    site("build", "p.yaml", "--no-gpu")
    assert sorted(os.listdir(disk)) == sorted(STORE_NAMES)
    assert "cannot show that it made" in site("cache", "prune", "--all").err
    assert {path.read_text() for path in own} == {"mine"}
    left = {path for folder in ("files", "tools", "uv", "conda", "scratch") for path in (disk / folder).rglob("*")}
    assert {path for path in left if path.is_file()} <= set(own)


def test_secrets_environments_and_ignored_files_reach_no_image_bundle_or_evidence(site, hub, docker, tmp_path):
    packages.project(site.folder, "app")
    for name in (".env", ".ssh/id_rsa", ".venv/lib/x.py", "env/pyvenv.cfg", "checkpoints/9.pt", "runs/a.log"):
        site.write(name, SECRET)
    for name in (".env~", "prod.env", "app/secrets.yaml"):
        site.write(name, f"PASSWORD={SECRET}")
    site.write("data/labels.json", '[{"name": "cat", "image": "cat.jpg"}]')
    site.write("app/deploy/envbuild.yaml", f"index_url: https://me:{SECRET}@example.invalid\n")
    site.write("app/key.pem", f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n")
    site.write("requirements-dev.txt", f"-i https://me:{SECRET}@example.invalid\n")
    site.write("data/big.bin", "x" * 5000)
    site.write("named/.netrc", "asked for").chmod(0o600)
    site.write(".dockerignore", "checkpoints\n")
    site.write(".gitignore", "data/\n")
    packages.git(site.folder, "init", "--quiet")
    text = "copy: {.: /app, named/.netrc: /opt/netrc}\npackages: [.]\nignore: ['**/*.log']\n"
    done = site.build(SMALL + text + f"image: {hub}/team/secrets\n", "--push", "--candidate")
    (line,) = {line for line in done.err.splitlines() if "left out of" in line}
    assert all(name in line for name in (".env", ".ssh", ".venv", "env", "app/key.pem", "requirements-dev.txt"))
    assert "that git ignores go in all the same (5 kB): data/big.bin, data/labels.json" in done.err
    shown = site("run", "p.yaml", "--no-gpu", "--", "sh", "-c", "stat -c %a /opt/netrc; ls /app/data").out
    assert shown == "600\nbig.bin\nlabels.json\n"

    site("export", "bundle", "p.yaml", "-o", tmp_path / "p.tar")
    remote = published(done.report["published"]["reference"])
    digests = [layer.digest for artifact in artifacts_of(remote) for layer in artifact.layers]
    evidence = b"".join(map(remote.repository.blob, digests))
    image = contents(b"".join(docker.get_image(done.report["image"])))
    for stored in (image, (tmp_path / "p.tar").read_bytes(), evidence):
        assert b"app" in stored and SECRET.encode() not in stored
    assert site("build", "--offline", "--no-gpu", tmp_path / "p.tar", "--json").report["verdict"] == "static-only"

    with tarfile.open(tmp_path / "p.tar") as bundle:
        offset = bundle.getmember("project/work/data/big.bin").offset_data
    with (tmp_path / "p.tar").open("r+b") as bundle:
        bundle.seek(offset)
        bundle.write(b"y")
    assert "data/big.bin is damaged" in site("build", "--offline", tmp_path / "p.tar", status=2).err


def test_the_same_files_count_as_for_docker(site):
    for name in (
        "a.pt",
        "A.PT",
        "x/a.pt",
        "x/y/b.pt",
        "logs/1",
        "logs/keep/2",
        "docs/a.md",
        "a.md",
        "README.md",
        "t/1",
    ):
        site.write(f"context/{name}", "")
    site.write("context/.dockerignore", "# note\r\n**.pt\n!x/y/*.pt\n/logs/\n!logs/keep\n*.md\n!README*\n./t/../t/?\n")
    site.write("Dockerfile", "FROM standin/base:1\nCOPY . /app\n")
    site.shell("docker", "build", "--tag=by-docker:1", "--file=Dockerfile", "context")
    ours = site.build(SMALL + "copy: {context: /app}\n", "--no-validate").report["image"]
    listings = [
        sorted(site.shell("docker", "run", "--rm", "--network=none", "--entrypoint=find", image, "/app").out.split())
        for image in ("by-docker:1", ours)
    ]
    assert listings[0] == listings[1] and "/app/logs/keep/2" in listings[1]


def test_envbuilds_own_outputs_do_not_put_the_image_out_of_date(site, hub):
    text = SMALL + f"copy: {{.: /app}}\nimage: {hub}/team/outputs\n"
    site.write("sibling.yaml", SMALL)
    flags = ["--push", "--candidate", "--junit=reports/junit.xml", "--dotenv=reports/image.env"]
    first = site.build(text, *flags).report
    site("lock", "sibling.yaml")
    site("validate", "p.yaml", "--no-gpu", "--reports=out/reports")
    site("render", "p.yaml", "-o", "out/deep/context")
    site("export", "bundle", "p.yaml")
    site("export", "requirements", "p.yaml", "-o", "pinned.txt")
    site("ci", "gitlab", "p.yaml", "-o", "pipeline.yml")
    site.write("p.sif", "SIF_MAGIC")
    site.write("p.sif.json", documents.dump(SifRecord("p", sha256_of(site.folder / "p.sif"))))
    site("job", "p.sif", "-o", "train.sbatch", "--", "true")
    site.write("envbuild-jobs/7.json", "{}")
    site.write("p-7.out", "a job's log")
    site.write("result.json", json.dumps([first], indent=1))
    again = site.build(text, "--no-validate")
    assert again.report["image_id"] == first["image_id"] and "building" not in again.err
    assert "left out of .: files that envbuild wrote (" in site("render", "p.yaml", "-o", "out/deep/context").err


def test_an_edit_during_the_build_does_not_get_in_under_the_old_hash(site, mirrors, mirror_root):
    note = site.write("note.txt", "before")
    slow = packages.wheel(mirror_root / "simple", "slow", "1.0").name
    site.write("p.yaml", SMALL + "copy: {note.txt: /opt/note}\npackages: [slow]\n")
    site("lock", "p.yaml")
    mirrors.faults[slow] = [503, 503, 503]
    process = site.start("build", "p.yaml", "--no-validate")
    wait_until(lambda: any(path.endswith(slow) for path in mirrors.downloads()), "the download", 300)
    note.write_text("edited")
    assert process.communicate() and process.returncode == 0
    note.write_text("before")
    assert site.python("p.yaml", "print(open('/opt/note').read())") == "before"


def test_a_local_package_gets_the_shared_code_that_it_links_to(site):
    site.write("common/__init__.py", "answer = 42\n")
    site.write("datasets/train.bin", "")
    site.write("project/lib/__init__.py", "")
    site.write("project/setup.py", "import setuptools; setuptools.setup(name='lib', packages=['lib', 'lib.common'])")
    (site.folder / "project/lib/common").symlink_to("../../common")
    (site.folder / "project/data").symlink_to("../datasets")
    assert "hold no code (data)" in site.build(SMALL + "packages: [./project]\n", "--no-validate").err
    assert site.python("p.yaml", "import lib.common; print(lib.common.answer)") == "42"
    site.write("common/__init__.py", "answer = 43\n")
    assert "has changed since" in site("run", "p.yaml", "--no-gpu", "--", "true", status=2).err


def test_rendering_again_keeps_what_the_user_added_or_edited(site):
    site.write("p.yaml", SMALL + "packages: [tiny]\n")
    site("lock", "p.yaml")
    site("render", "p.yaml", "-o", "context")
    beside = site.write("context/NOTES", "mine")
    site.write("p.yaml", SMALL)
    site("lock", "p.yaml")
    site("render", "p.yaml", "-o", "context")
    assert beside.exists() and not list(site.folder.glob("context/**/tiny*"))
    for name in ("envbuild/mine.txt", "Dockerfile"):
        own = site.write(f"context/{name}", "mine")
        assert f"{name} was added or edited" in site("render", "p.yaml", "-o", "context", status=2).err
        assert own.read_text() == "mine"
        own.unlink()


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_more_copies_and_steps_than_an_image_has_layers(site, builder):
    site.write("folder/inner/file", builder)
    copies = [{"folder/inner/file": f"/opt/many/it's {number}"} for number in range(130)] + [{"folder": "/opt/many"}]
    steps = [f"echo {number} >>/opt/steps" for number in range(130)] if builder == "buildkit" else ["touch /opt/steps"]
    site.build(SMALL + f"copy: {json.dumps(copies)}\nrun: {json.dumps(steps)}\n", "--builder", builder, "--no-validate")
    # BuildKit may leave an empty folder where it mounted something, but nothing may be left in one.
    code = "import glob, os; print(len(os.listdir('/opt/many')), open('/opt/many/inner/file').read(), "
    code += "glob.glob('/mnt/more*/*'), open('/opt/steps').read().split() == list(map(str, range(130))))"
    assert site.python("p.yaml", code) == f"131 {builder} [] {builder == 'buildkit'}"


def test_another_python_first_on_the_path_fails(site):
    path = "/opt/other:/opt/env/bin:/usr/bin:/bin"
    site.write("other/python", '#!/bin/sh\nexec /opt/env/bin/python -S "$@"\n').chmod(0o755)
    done = site.build(SMALL + f"copy: {{other: /opt/other}}\nenv: {{PATH: '{path}'}}\n", status=1)
    assert done.check("path").startswith("fail: `python` is /opt/other/python")


def test_a_groups_store_serves_its_second_user(site, scratch):
    shared = scratch / "group"
    shared.mkdir()
    os.chown(shared, 0, 4242)
    shared.chmod(0o2775)
    script = """
import os, pathlib, sys
from envbuild import Settings
from envbuild.store.net import Http
from envbuild.common.progress import SILENT
from envbuild.store.downloads import Store
from envbuild.store.workspace import scratch_folder, tool_cache_for
cache, url = pathlib.Path(sys.argv[1]), sys.argv[2]
Store(pathlib.Path(sys.argv[3]), Http(Settings().network), SILENT).download(url)  # imports all that it needs, as root
os.setgroups([4242]); os.setgid(int(sys.argv[4])); os.setuid(int(sys.argv[4])); os.umask(0o022)
with scratch_folder(cache), tool_cache_for("", cache, "uv") as uv:
    (uv / "written").touch()
    Store(cache, Http(Settings().network), SILENT).download(url)
"""
    index = site.env["ENVBUILD_INDEX_URL"]
    for uid, name in ((5001, "tiny"), (5002, "tiny"), (5002, "timm")):
        url = f"{index}/{name}-1.0-py3-none-any.whl"
        site.shell("python", "-c", script, shared, url, site.folder / "warm", uid)
    assert len(list((shared / "files").iterdir())) == 2
    subprocess.run(["chmod", "-R", "g-w", shared], check=True)
    refused = site.shell("python", "-c", script, shared, url, site.folder / "warm", 5003, status=1).err
    assert "no permission" in refused and "chmod -R g+rwX" in refused


@pytest.mark.large
def test_a_build_keeps_its_files_from_prune_and_its_code_from_other_users(site, tmp_path):
    store = tmp_path / "store"
    store.mkdir()
    store.chmod(0o2775)
    site.env["ENVBUILD_CACHE_DIR"] = str(store)
    packages.project(site.folder / "lib", "private-code")
    site.write("p.yaml", SMALL + "packages: [./lib, tiny]\n")
    site("lock", "p.yaml")
    process = site.start("build", "p.yaml", "--builder=direct", "--no-validate")
    while process.poll() is None:
        prune_files(store, days=0)
        time.sleep(1)
    assert process.returncode == 0, process.communicate()

    site("build", "p.yaml", "--builder=direct", "--no-validate")  # the last prune may have come after the end

    def holds_it(path):
        content = path.read_bytes()
        return b"private_code-1.0.dist-info" in (gzip.decompress(content) if path.parent.name == "layers" else content)

    kept = [path for name in ("files", "layers", "records") for path in store.glob(f"{name}/*")]
    own = [path for path in kept if path.stat().st_size < 1_000_000 and holds_it(path)]
    assert {(path.parent.name, path.stat().st_mode & 0o777) for path in own} == {
        (name, 0o600) for name in ("files", "layers", "records")
    }
