"""git histories with commits on chosen days."""

import os
from unittest.mock import patch

from tests.rig.packages import git


def commit_on(day, folder, *changed, subject="change"):
    """Commit all that the folder holds, after adding a line to each of the `changed` files."""
    for name in changed:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("a") as stream:
            stream.write(f"# {day}\n")
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    with patch.dict(os.environ, GIT_AUTHOR_DATE=f"{day}T12:00:00Z", GIT_COMMITTER_DATE=f"{day}T12:00:00Z"):
        git(folder, "commit", "--quiet", f"--message={subject}")
