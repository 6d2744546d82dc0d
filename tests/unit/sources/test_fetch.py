import hashlib
from datetime import date

import pytest

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.lock.model import SourceKind
from envbuild.sources.fetch import fetch
from envbuild.sources.git import check_out
from tests.rig.history import commit_on
from tests.rig.packages import commit_all, git
from tests.unit.lock.samples import package

SHA256 = hashlib.sha256(b"a wheel").hexdigest()


@pytest.fixture
def repository(write):
    folder = write("repo/file", "first").parent
    commit_all(folder)
    git(folder, "tag", "v1")
    write("repo/file", "second")
    commit_all(folder)
    return folder


def test_a_file_that_is_locked_twice_is_fetched_once(server, sources_with):
    locked = package("x", SourceKind.URL, location=server.answer("/x.whl", "a wheel"), sha256=SHA256)
    fetch([locked, locked], sources_with())
    assert len(server.requests) == 1


def test_offline_a_missing_file_is_named(sources_with):
    with pytest.raises(HostError, match=r"lacks 1 locked file, including x-1\.0"):
        fetch([package("x")], sources_with(), offline=True)


def test_offline_a_local_file_is_still_taken(sources_with, write):
    write("x.whl", "a wheel")
    sources = sources_with()
    fetch([package("x", SourceKind.PATH, location="./x.whl", sha256=SHA256)], sources, offline=True)
    assert sources.store.has(SHA256)


@pytest.mark.parametrize(("ref", "content"), [("", "second"), ("@main", "second"), ("@v1", "first")])
def test_a_git_url_is_checked_out_at_its_ref(repository, sources_with, tmp_path, ref, content):
    check_out(f"git+{repository.as_uri()}{ref}", "", tmp_path / "clone", sources_with())
    assert (tmp_path / "clone/file").read_text() == content


@pytest.mark.parametrize(
    ("ref", "day", "commits"), [("", 2, 2), ("@main", 1, 1), ("@refs/heads/main", 1, 1), ("@v3", 1, 3), ("", 0, 3)]
)
def test_as_of_a_day_a_branch_is_what_it_was_then(sources_with, tmp_path, ref, day, commits):
    """A tag stays what it is, and a repository that came later has nothing older than its newest commit to give."""
    folder = tmp_path / "repo"
    for number in (1, 2, 3):
        commit_on(f"2023-01-1{number}", folder, "file")
    git(folder, "tag", "v3")
    check_out(f"git+{folder.as_uri()}{ref}", "", tmp_path / "clone", sources_with(), as_of=date(2023, 1, 10 + day))
    assert len((tmp_path / "clone/file").read_text().splitlines()) == commits


def test_a_commit_counts_from_the_day_of_its_merge(sources_with, tmp_path):
    folder = tmp_path / "repo"
    commit_on("2023-01-01", folder, "file")
    git(folder, "switch", "--quiet", "--create", "side")
    commit_on("2023-01-02", folder, "feature")
    git(folder, "switch", "--quiet", "main")
    git(folder, "merge", "--quiet", "--no-ff", "--message=merge", "side")
    check_out(f"git+{folder.as_uri()}", "", tmp_path / "clone", sources_with(), as_of=date(2023, 6, 1))
    assert not (tmp_path / "clone/feature").exists()


def test_an_unknown_ref_is_wrong_input(repository, sources_with, tmp_path):
    with pytest.raises(InputError, match="no branch, tag or commit v9"):
        check_out(f"git+{repository.as_uri()}@v9", "", tmp_path / "clone", sources_with())


def test_a_commit_that_checks_out_as_other_files_is_refused(repository, sources_with):
    commit = git(repository, "rev-parse", "HEAD")
    locked = package("x", SourceKind.GIT, location=f"git+{repository.as_uri()}", commit=commit)
    with pytest.raises(EnvbuildError, match="other files than were locked"):
        fetch([locked], sources_with())
