"""The date that `init --from` gives a repository, and the torch and Python that follow from it."""

from datetime import date, timedelta

import pytest

from envbuild import InputError
from envbuild.catalog import load_catalog
from envbuild.importing.history import date_of_the_code, last_changed
from envbuild.importing.importer import import_profile
from envbuild.profile.model import Profile
from tests.rig.history import commit_on
from tests.rig.packages import git

CODE = ("train.py", "model.py", "data.py", "loss.py", "requirements.txt")


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    commit_on("2021-03-01", folder, *CODE)
    commit_on("2021-07-01", folder, "train.py")
    return folder


@pytest.mark.parametrize(
    ("changed", "subject", "as_of"),
    [
        (["README.md", "LICENSE", ".github/ci.yml"], "change", "2021-07-01"),
        (["train.py"], "change", "2021-07-01"),
        (["requirements.txt"], "change", "2021-07-01"),
        (CODE, "Reformat with black", "2021-07-01"),
        (["train.py", "requirements.txt"], "Move to torch 2", "2024-02-01"),
    ],
    ids=["no code", "a stray commit", "a stray pin", "a chore", "real work"],
)
def test_only_real_work_dates_the_code(repository, changed, subject, as_of):
    commit_on("2024-02-01", repository, *changed, subject=subject)
    found, note = date_of_the_code(repository)
    assert found == as_of
    assert f"as_of {as_of}" in note


def test_a_living_project_gets_no_date(repository):
    for days in (90, 60, 30):
        commit_on(date.today() - timedelta(days), repository, "train.py")
    as_of, note = date_of_the_code(repository)
    assert (as_of, "current releases" in note) == ("", True)


def test_a_folder_inside_a_larger_repository_has_its_own_date(repository):
    commit_on("2022-01-01", repository, "paper/run.py")
    commit_on("2024-02-01", repository, *CODE)
    assert date_of_the_code(repository / "paper")[0] == "2022-01-01"


def test_a_file_in_a_folder_with_no_code_has_the_date_of_the_repository(repository):
    commit_on("2021-02-01", repository, "requirements/base.txt")
    assert date_of_the_code(repository / "requirements/base.txt")[0] == "2021-07-01"


def test_a_shallow_clone_is_called_one(repository, tmp_path):
    git(tmp_path, "clone", "--quiet", "--depth=1", repository.as_uri(), "clone")
    as_of, note = date_of_the_code(tmp_path / "clone")
    assert (as_of, "--unshallow" in note) == ("2021-07-01", True)
    assert last_changed(tmp_path / "clone/model.py") is None
    assert last_changed(repository / "model.py") == date(2021, 3, 1)


def test_with_no_history_the_note_says_how_to_set_the_date(repository, tmp_path, monkeypatch):
    (repository / "untracked").mkdir()
    answers = [date_of_the_code(tmp_path), date_of_the_code(repository / "untracked")]
    monkeypatch.setenv("PATH", "")
    answers.append(date_of_the_code(repository))
    for (as_of, note), cause in zip(answers, ("no git history", "no commit", "not installed"), strict=True):
        assert (as_of, cause in note, "set `as_of`" in note) == ("", True, True)


def test_no_program_is_started_that_the_repositorys_settings_name(repository, write, tmp_path):
    program = write("program", f"#!/bin/sh\ntouch {tmp_path}/started\n")
    program.chmod(0o755)
    head, _, message = git(repository, "cat-file", "commit", "HEAD").partition("\n\n")
    signature = "gpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----"
    signed = git(
        repository, "hash-object", "-w", "-t", "commit", write("signed", f"{head}\n{signature}\n\n{message}\n")
    )
    git(repository, "update-ref", "HEAD", signed)
    git(repository, "config", "log.showSignature", "true")
    for setting in ("gpg.program", "core.pager", "core.fsmonitor", "diff.external"):
        git(repository, "config", setting, program)
    assert date_of_the_code(repository)[0] == "2021-07-01"
    assert not (tmp_path / "started").exists()
    git(repository, "log", "-1")  # which shows that these settings do start it
    assert (tmp_path / "started").exists()


def test_a_partial_clone_fetches_nothing(repository, write, tmp_path):
    git(repository, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--quiet", "--filter=tree:0", repository.as_uri(), "clone")
    program = write("program", f"#!/bin/sh\ntouch {tmp_path}/started\n")
    program.chmod(0o755)
    git(tmp_path / "clone", "config", "remote.origin.uploadpack", program)
    as_of, note = date_of_the_code(tmp_path / "clone")
    assert (as_of, "cannot read the history" in note) == ("", True)
    assert not (tmp_path / "started").exists()


@pytest.fixture
def imported(write):
    def imported(text, day=None, name="requirements.txt", **wishes):
        path = write(f"code/{name}", text)
        if day:
            commit_on(day, path.parent, "train.py")
        profile, notes = import_profile(path, Profile(path, "p", **wishes), load_catalog())
        return (profile.torch, profile.cuda, profile.python), "\n".join(notes)

    return imported


@pytest.mark.parametrize(
    ("day", "versions"),
    [
        ("2023-02-17", ("1.13.1", "11.7", "3.10")),
        ("2024-07-07", ("2.3.1", "12.1", "3.11")),
        ("2019-02-25", ("1.7.0", "11.0", "3.7")),
    ],
)
def test_torch_and_python_are_of_the_codes_time(imported, day, versions):
    assert imported("torch", day)[0] == versions


@pytest.mark.parametrize(("gpu", "versions"), [("A100", ("1.7.1", "11.0", "3.8")), ("B200", ("2.7.0", "12.8", "3.9"))])
def test_the_targets_get_the_oldest_torch_that_runs_on_them(imported, gpu, versions):
    chosen, notes = imported("torch", "2021-01-01", gpus=(gpu,))
    assert chosen == versions
    assert ("the oldest that runs on B200" in notes) == (gpu == "B200")


def test_a_pinned_torch_gives_way_to_the_targets(imported):
    chosen, notes = imported("torch==1.12.1+cu113\ntorchvision==0.13.1", gpus=("B200",))
    assert chosen[:2] == ("2.7.0", "12.8")
    assert "torch==1.12.1+cu113)) has no build that runs on B200" in notes


def test_another_cuda_is_tried_before_another_torch(imported):
    assert imported("torch==1.12.1+cu102", gpus=("A100",))[0][0] == "1.12.1"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch==1.4.0\ntorchvision==0.5.0"),
        ("requirements.txt", "torch>=1.1,<1.5"),
        ("requirements.txt", "torchvision==0.4.2"),
        ("environment.yml", "dependencies: [python=3.6, pytorch=0.4.1, cudatoolkit=9.0]"),
    ],
)
def test_a_torch_from_before_the_catalog_gets_the_nearest(imported, name, text):
    chosen, notes = imported(text, name=name)
    assert chosen == ("1.7.0", "11.0", "3.7")
    assert "is older than any that envbuild has" in notes


@pytest.mark.parametrize("wishes", [{"torch": "1.4.0"}, {"torch": "1.12.1", "gpus": ("B200",)}])
def test_a_flag_never_gives_way(imported, wishes):
    with pytest.raises(InputError, match="no torch build has all of"):
        imported("torch", **wishes)


def test_a_readmes_torch_from_before_the_catalog_gets_the_nearest_too(write):
    write("code/train.py", "import torch")
    folder = write("code/README.md", "```\npip install torch==1.4.0 tqdm\n```").parent
    profile, notes = import_profile(folder, Profile(folder / "p.yaml", "p"), load_catalog())
    assert profile.torch == "1.7.0"
    assert any("is older than any that envbuild has" in note for note in notes)
