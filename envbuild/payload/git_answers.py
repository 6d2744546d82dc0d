"""Stands in for git while a setup.py runs, so that a version which comes from git is the same at lock and at build.

At lock, it asks the real git about the user's folder, and notes the answers. At build, there is no repository, and it
repeats them. It runs on the host's Python and on the image's.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from typing import Any

QUESTIONS = ("describe", "rev-parse", "rev-list", "log", "show", "tag", "branch", "symbolic-ref", "name-rev")
# Of these, only whether there is any output matters. The rest would put the user's files in the lock.
QUESTIONS_ABOUT_CHANGES = ("status", "diff", "diff-index", "diff-files")
ABOUT_PATHS = ("--show-toplevel", "--show-prefix", "--show-cdup", "--absolute-git-dir")
LONGEST_ANSWER = 1000
NOT_A_REPOSITORY = 128


def write_git(folder: str, answers: list[dict[str, Any]], real_git: str = "", repository: str = "") -> None:
    """Write the program `git` into the folder. With a `real_git`, that answers whatever `answers` do not."""
    state = os.path.join(folder, "git.json")
    with open(state, "w") as stream:
        json.dump({"answers": answers, "git": real_git, "repository": repository}, stream)
    # Nothing travels in variables, since some scripts start git with hardly any.
    command = " ".join(map(shlex.quote, [sys.executable, "-I", os.path.abspath(__file__), state]))
    with open(os.path.join(folder, "git"), "w") as stream:
        stream.write(f'#!/bin/sh\nexec {command} "$@"\n')
    os.chmod(os.path.join(folder, "git"), 0o755)


def noted_answers(folder: str) -> list[dict[str, Any]]:
    with open(os.path.join(folder, "git.json")) as stream:
        return list(json.load(stream)["answers"])


def without_global_options(arguments: list[str]) -> list[str]:
    """From the subcommand on. What stands before it holds paths, which differ between lock and build."""
    rest = list(arguments)
    while rest and rest[0].startswith("-"):
        takes_value = rest[0] in ("-C", "-c", "--git-dir", "--work-tree")
        rest = rest[2:] if takes_value else rest[1:]
    return rest


def ask(git: str, repository: str, question: list[str]) -> dict[str, Any]:
    env = dict(os.environ, GIT_OPTIONAL_LOCKS="0")  # the user's folder is not ours to write in
    done = subprocess.run([git, *question], cwd=repository, env=env, capture_output=True)
    output = done.stdout.decode(errors="replace")
    if question[0] in QUESTIONS_ABOUT_CHANGES and output:
        output = " M .\n"
    return {"arguments": question, "status": done.returncode, "output": output}


def main() -> int:
    state_file, *arguments = sys.argv[1:]
    with open(state_file) as stream:
        state = json.load(stream)
    question = without_global_options(arguments)
    subcommand = question[0] if question else ""
    if subcommand == "submodule":  # the copy has their files already
        return 0
    answer = next((answer for answer in state["answers"] if answer["arguments"] == question), None)
    if answer is None and not state["git"]:
        print("fatal: not a git repository", file=sys.stderr)
        return NOT_A_REPOSITORY
    if answer is None:
        if subcommand not in (*QUESTIONS, *QUESTIONS_ABOUT_CHANGES) or set(question) & set(ABOUT_PATHS):
            return subprocess.call([state["git"], *arguments])
        answer = ask(state["git"], state["repository"], question)
        if len(answer["output"]) <= LONGEST_ANSWER and not answer["output"].startswith("/"):
            state["answers"].append(answer)
            with open(state_file, "w") as stream:
                json.dump(state, stream)
    sys.stdout.buffer.write(answer["output"].encode())
    return int(answer["status"])


if __name__ == "__main__":
    sys.exit(main())
