"""`build --fix`, from the command's flags to the files that it leaves."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

import envbuild
from envbuild import EnvbuildError, InputError, load_profiles
from envbuild.cli import cli
from envbuild.fixing import rounds
from envbuild.operations.lock import check_lock
from envbuild.session.context import Context
from tests.unit.fixing.conftest import HEAD


def add(site, name, version="1.0", source="", requires=(), day="2020-01-01", module=""):
    site.public.add(name, version, requires, day, files={f"{module or name}/__init__.py": source})


@pytest.fixture
def site(user):
    """`old` needs a hub before 2. The user's train.py needs `old`, and then scikit-image."""
    add(user, "hub", "1.0", "first = second = 1", day="2020-01-01")
    add(user, "hub", "2.0", "second = 1", day="2021-01-01")
    add(user, "hub", "3.0", day="2022-01-01")
    add(user, "old", source="from hub import first", requires=["hub"], day="2020-06-01")
    add(user, "scikit-image", module="skimage")
    user.write("train.py", "import old\nimport skimage\n")
    return user


def build(*arguments, status=0):
    done = CliRunner().invoke(
        cli, ["build", "--no-gpu", "--fix", *arguments], standalone_mode=False, catch_exceptions=False
    )
    assert done.return_value == status, done.output
    return done


def added_to(name="p.yaml"):
    return Path(name).read_text().removeprefix(HEAD)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def require_fresh_locks(*paths):
    for profile in load_profiles(*paths):
        check_lock(Context(), profile)


def test_one_fix_uncovers_the_next_and_only_the_green_image_is_named(site):
    site.load("packages: [old]  # mine\nimports: [train]\n")
    done = build("p.yaml", "--json", "-t", "mine:1")
    assert added_to() == "packages: [old, scikit-image]  # mine\nimports: [train]\nconstraints: [hub<2.0]\n"
    require_fresh_locks("p.yaml")
    (report,) = json.loads(done.stdout)
    assert (report["verdict"], report["fixed"]["rounds"]) == ("static-only", 2)
    assert "\n+constraints: [hub<2.0]" in report["fixed"]["diff"]
    assert report["fixed"]["diff"] in done.stderr
    assert set(site.route.names.values()) == {report["image_id"]}
    assert site.route.calls.count("probe") == 3


def test_only_the_green_image_is_pushed(site):
    site.load("packages: [old]\nimage: registry.invalid/team/a\n")
    (report,) = json.loads(build("p.yaml", "--json", "--push", "--allow-unverified").stdout)
    assert (site.route.calls.count("upload"), report["published"]["digest"]) == (1, report["image_id"])


def test_a_later_round_goes_further_back_and_leaves_one_limit(site):
    site.write("train.py", "from hub import second\nfrom hub import first\n")
    report = envbuild.build(site.load("packages: [hub]\nimports: [train]\n"), gpus=False, fix=True)
    assert not report.has_failed
    assert added_to().endswith("imports: [train]\nconstraints: [hub<2.0]\n")


def test_what_got_better_stays_although_something_else_fails(site):
    site.write("train.py", "import skimage\nopen('data.csv')\n")
    site.load("imports: [train]\n")
    assert "data.csv" in build("p.yaml", status=1).stdout
    assert added_to() == "imports: [train]\npackages: [scikit-image]\n"
    assert site.route.names == {}


def test_a_fix_that_does_not_help_leaves_the_files_as_they_were(site):
    add(site, "broken", source="raise ValueError('numpy.dtype size changed')")
    add(site, "numpy", "2.0")
    envbuild.lock_profile(site.load("packages: [broken]\n"))
    before = files()
    assert "1 round made nothing better" in build("p.yaml", status=1).stderr
    assert files() == before


def test_a_fix_that_breaks_what_worked_is_left_out_and_the_others_stay(site):
    add(site, "modern", source="import hub\nassert not hasattr(hub, 'first')", requires=["hub"])
    site.write("train.py", "import skimage\n")
    site.load("packages: [old, modern]\nimports: [train]\n")
    build("p.yaml", status=1)
    assert added_to() == "packages: [old, modern, scikit-image]\nimports: [train]\n"


@pytest.mark.parametrize("text", ["packages: [old, hub==3.0]\n", "requirements: [r.txt]\n"])
def test_a_version_that_the_user_pinned_is_named_and_stays(site, text):
    site.write("r.txt", "old\nhub==3.0\n")
    envbuild.lock_profile(site.load(text))
    before = files()
    done = build("p.yaml", status=1)
    assert "fix: write `hub<2.0` for `hub==3.0`" in done.stdout
    assert "leaves `hub==3.0` to you" in done.stderr
    assert files() == before


def test_an_entry_of_a_requirements_file_is_swapped_in_the_profile(site):
    add(site, "vision", source="raise ImportError('libGL.so.1: cannot open shared object file')")
    add(site, "vision-headless", module="vision")
    site.write("r.txt", "vision==1.0\n")
    site.load("requirements: [r.txt]\n")
    build("p.yaml")
    assert added_to().endswith(
        """packages: [vision-headless==1.0]\noverrides: ['vision ; sys_platform == "never"']\n"""
    )
    assert Path("r.txt").read_text() == "vision==1.0\n"


def test_a_fix_may_set_a_variable(site):
    keras = "import os\nassert os.getenv('USE_TF') == '0', 'Keras 3, but this is not yet supported in Transformers'"
    add(site, "models", source=keras)
    site.load("packages: [models]\n")
    build("p.yaml")
    assert added_to().endswith("env: {USE_TF: 0}\n")


def test_the_files_are_untouched_while_it_runs_and_after_an_interrupt(site):
    profile = site.load("packages: [old]\nimports: [train]\n")
    envbuild.lock_profile(profile)
    before = files()

    def interrupt_the_last_round(draft):
        assert files() == before
        if len(draft.packages) == 2:
            raise KeyboardInterrupt

    site.route.on_build = interrupt_the_last_round
    with pytest.raises(KeyboardInterrupt):
        envbuild.build(profile, gpus=False, fix=True)
    assert files() == before


def test_an_edit_of_the_users_during_the_run_is_kept(site):
    profile = site.load("packages: [old]\n")
    envbuild.lock_profile(profile)
    site.route.on_build = lambda draft: site.load("packages: [old]\n# my note\n")
    lock = profile.lock_path.read_bytes()
    assert "was changed during the build" in build("p.yaml", status=1).stderr
    assert (added_to(), profile.lock_path.read_bytes()) == ("packages: [old]\n# my note\n", lock)


def test_the_rounds_are_bounded(site, monkeypatch):
    monkeypatch.setattr(rounds, "MOST_ROUNDS", 1)
    site.load("packages: [old]\nimports: [train]\n")
    assert "stops after 1 round" in build("p.yaml", status=1).stderr
    assert "scikit-image" not in added_to()


def needs_a_header_and_a_module(profile):
    if "libopenmpi-dev" not in profile.apt:
        raise EnvbuildError(
            "a build step failed:\n  | a.c:1:10: fatal error: mpi.h: No such file or directory", "general"
        )
    if not profile.build_packages:
        raise EnvbuildError("a build step failed:\n  | ModuleNotFoundError: No module named 'skimage'", "general")


def test_a_failed_build_is_fixed_also_without_validation(site):
    site.route.on_build = needs_a_header_and_a_module
    site.load("packages: [old]\n")
    build("p.yaml", "--no-validate")
    assert added_to() == "packages: [old]\napt: [libopenmpi-dev]\nbuild_packages: [scikit-image]\n"


def test_without_the_flag_the_error_names_the_same_edit(site):
    site.route.on_build = needs_a_header_and_a_module
    with pytest.raises(EnvbuildError, match=r"fix: add `apt: \[libopenmpi-dev\]`"):
        envbuild.build(site.load(""), gpus=False)
    assert added_to() == ""


def test_a_failed_lock_is_fixed(site, monkeypatch):
    make_lock = envbuild.session.locking.make_lock

    def needing_a_module(profile, *arguments, **options):
        if not profile.build_packages:
            raise EnvbuildError("uv failed:\nModuleNotFoundError: No module named 'skimage'")
        return make_lock(profile, *arguments, **options)

    monkeypatch.setattr(envbuild.session.locking, "make_lock", needing_a_module)
    site.load("")
    build("p.yaml")
    assert added_to() == "build_packages: [scikit-image]\n"
    require_fresh_locks("p.yaml")


MATRIX = "torch: 2.4.1\ncuda: 11.8\nas_of: now\nmatrix: {python: [3.10, 3.11]}\n"


def test_the_other_images_of_a_matrix_keep_fresh_locks(site):
    for profile in load_profiles(site.write("m.yaml", MATRIX + "packages: [old]\n")):
        envbuild.lock_profile(profile)
    build("m.yaml", "--name", "m-py3.10")
    assert Path("m.yaml").read_text().endswith("constraints: [hub<2.0]\n")
    require_fresh_locks("m.yaml")


def test_a_fix_that_suits_one_python_of_a_matrix_gets_a_marker(site):
    site.write("m.yaml", MATRIX + "packages:\n- old ; python_version < '3.11'\n- hub>=3 ; python_version >= '3.11'\n")
    build("m.yaml")
    assert Path("m.yaml").read_text().endswith("""constraints:\n- 'hub<2.0 ; python_version == "3.10"'\n""")


def test_a_child_gets_the_fix_and_its_parent_stays(site):
    site.load("packages: [old]\nconstraints: [hub>=1]\n", "base.yaml")
    site.write("child.yaml", "extends: base.yaml\n")
    build("child.yaml")
    assert Path("child.yaml").read_text() == "extends: base.yaml\nconstraints: [hub<2.0, hub>=1]\n"
    assert added_to("base.yaml") == "packages: [old]\nconstraints: [hub>=1]\n"


def test_a_parent_that_is_built_too_is_fixed_first(site):
    site.load("packages: [old]\n", "base.yaml")
    envbuild.lock_profile(*load_profiles(site.write("child.yaml", "extends: base.yaml\n")))
    build("child.yaml", "base.yaml")
    assert Path("child.yaml").read_text() == "extends: base.yaml\n"
    require_fresh_locks("child.yaml", "base.yaml")


@pytest.mark.parametrize("flags", [["--locked"], ["--offline"], ["--push", "--skip-published"]])
def test_flags_that_rule_it_out_are_refused(site, flags):
    site.load("")
    with pytest.raises(InputError, match=f"which {flags[-1]} rules out"):
        build("p.yaml", *flags)


def test_a_profile_that_is_not_its_files_is_refused(site):
    with pytest.raises(InputError, match="no longer says"):
        envbuild.build(replace(site.load(""), apt=("git",)), fix=True)
