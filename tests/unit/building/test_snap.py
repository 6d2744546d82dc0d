import os
from types import SimpleNamespace

from envbuild.building.dockerfile import buildkit
from envbuild.building.dockerfile.backend import BuildCall
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.progress import SILENT
from envbuild.engine.client import Endpoint

# As snap's `home` interface does, it allows the home but for its hidden folders.
CONFINED = """#!/bin/sh
case $PWD in "$HOME"/[!.]*) ;; *) echo "open Dockerfile: no such file or directory"; exit 1 ;; esac
cat Dockerfile; stat -c '%n %a' files files/tool; readlink files/link
for argument; do case $argument in --secret=*) cat "${argument#*src=}" ;; esac; done
"""


def test_a_confined_docker_gets_the_context_and_the_secrets_where_it_may_read(write, tmp_path, monkeypatch):
    write("bin/snap", CONFINED).chmod(0o755)
    (tmp_path / "bin/docker").symlink_to("snap")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(buildkit, "buildx_command", lambda: ("docker", "buildx"))
    context = write(".cache/context/Dockerfile", "FROM a\n").parent
    write(".cache/context/files/tool").chmod(0o750)
    (context / "files").chmod(0o755)
    (context / "files/link").symlink_to("/nowhere")
    request = BuildCall(context, "a:b", LINUX_AMD64, secrets={"apt_auth": write(".cache/login", "word\n")})
    engine = SimpleNamespace(endpoint=Endpoint("unix:///none"), uses_containerd_store=False, watched=lambda s, _: s)

    log = "".join(buildkit.BuildKit().build(engine, request, SILENT))
    assert log == "FROM a\nfiles 755\nfiles/tool 750\n/nowhere\nword\n"
    assert [path for path in (tmp_path / "snap").rglob("*") if path.is_file()] == []
