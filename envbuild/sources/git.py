"""git URLs, as pip writes them: git+URL[@REF][#subdirectory=PATH]."""

import subprocess
from datetime import date, datetime, timezone
from pathlib import Path
from urllib.parse import unquote, urlsplit

from envbuild.common.archives import checkout_files, pack
from envbuild.common.errors import HostError, InputError
from envbuild.common.processes import run_program
from envbuild.sources.indexes import Sources
from envbuild.store.net import tool_environment


def url_and_ref(location: str) -> tuple[str, str]:
    """The repository's URL as git itself takes it, and the ref, which may be empty."""
    parts = urlsplit(location.removeprefix("git+"))
    path, _, ref = parts.path.partition("@")
    return f"{parts.scheme}://{parts.netloc}{path}", unquote(ref)


def check_out(location: str, commit: str, folder: Path, sources: Sources, *, as_of: date | None = None) -> str:
    """Clone with submodules, at the commit if one is given and else at the URL's ref. Return the commit.

    With `as_of`, a branch is taken as it was at the end of that day. So is the default one, if the URL has no ref.
    """
    url, ref = url_and_ref(sources.http.address(location))
    wanted = commit or ref or "HEAD"

    def git(*arguments: str) -> subprocess.CompletedProcess[str]:
        limits = ["-c", "http.lowSpeedLimit=1", "-c", f"http.lowSpeedTime={sources.http.network.timeout}"]
        command = ["git", "-c", "core.autocrlf=false", *limits, *arguments]
        try:
            return run_program(command, folder=folder, env=tool_environment(sources.http.network))
        except FileNotFoundError as error:
            raise HostError(f"{location} needs git, which is not installed", "install git") from error

    def git_or_fail(*arguments: str) -> None:
        done = git(*arguments)
        if done.returncode:
            raise HostError(
                f"git cannot fetch {location}: {done.stderr.strip()[-500:]}", "check the URL, the login and the network"
            )

    def commit_named(name: str) -> str:
        return git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}").stdout.strip()

    folder.mkdir(parents=True, exist_ok=True)
    git_or_fail("clone", "--quiet", "--filter=blob:none", "--no-checkout", "--", url, ".")
    found = commit_named(f"origin/{wanted}") or commit_named(wanted)
    if not found:  # a pull request's ref, or a commit on no branch
        git("fetch", "--quiet", "--", "origin", wanted)
        found = commit_named("FETCH_HEAD")
    if not found:
        raise InputError(
            f"{url} has no branch, tag or commit {wanted}", "correct the part after @, or relock with --upgrade"
        )
    if as_of and not commit and _follows_a_branch(ref, folder):
        # Only first parents were ever the branch's tip. A merged commit may be older than its merge.
        then = git("rev-list", "-1", "--first-parent", f"--before={as_of} 23:59:59 +0000", found).stdout.strip()
        if not then:
            sources.progress.warn(
                f"{location} has no commit as old as {as_of}, so its newest is taken",
                "name a tag or a commit after @",
            )
        found = then or found
    git_or_fail("checkout", "--quiet", found)
    git_or_fail("submodule", "--quiet", "update", "--init", "--recursive")
    return found


def day_if_pinned(location: str, clone: Path) -> date | None:
    """The day of the commit that is checked out, if the URL names it or a tag, and not a branch that moves on."""
    if _follows_a_branch(url_and_ref(location)[1], clone):
        return None
    seconds = run_program(["git", "log", "-1", "--no-show-signature", "--format=%ct"], folder=clone).stdout
    return datetime.fromtimestamp(int(seconds), timezone.utc).date()


def _follows_a_branch(ref: str, clone: Path) -> bool:
    branch = f"refs/remotes/origin/{ref.removeprefix('refs/heads/')}"
    return not ref or not run_program(["git", "show-ref", "--verify", "--quiet", branch], folder=clone).returncode


def store_checkout(folder: Path, sources: Sources) -> str:
    """Put a checkout's files into the store as one archive, and return its sha256."""
    archive = folder.with_suffix(".tar")
    pack(checkout_files(folder), archive)
    return sources.store.add(archive)
