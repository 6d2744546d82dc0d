import os

from envbuild.jobs import slurm


def test_one_failed_look_at_the_queue_cancels_nothing(tmp_path, monkeypatch):
    programs = {
        "squeue": "echo >>asked; [ $(wc -l <asked) -gt 1 ] || { echo 'Socket timed out on send/recv' >&2; exit 1; }",
        "scancel": "touch cancelled",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    slurm.wait_for(["7"])
    assert (tmp_path / "asked").read_text() == "\n\n" and not (tmp_path / "cancelled").exists()
