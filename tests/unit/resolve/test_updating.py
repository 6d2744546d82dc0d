"""`lock` on a profile that has a lock already, or another file in its place. The solvers are the real ones."""

import json
import subprocess
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from envbuild import HostError, InputError, Settings, load_profiles, lock_profile
from envbuild.common import documents
from envbuild.common.files import sha256_of_text
from envbuild.lock.model import LockedBase, read_lock
from envbuild.operations import lock as operation
from envbuild.resolve.conda.solver import CondaSolver
from envbuild.session.context import Context
from tests.rig import packages
from tests.unit.fuzzing import quick
from tests.unit.lock.samples import GOLDEN, GOLDEN_PATH

FIRST = {"torch": "2.4.1", "cuda": "11.8", "python": "3.11"}
RECORDS = [
    *(("python", version, "0_cpython") for version in ("3.10.9", "3.11.9")),
    *((name, version, "0") for name in ("gcc", "gxx") for version in ("9.5", "11.4")),
    *((name, "2.17", "0") for name in ("binutils", "sysroot_linux-64", "rdma-core")),
]


class Lab:
    def __init__(self, site):
        self.site = site
        addresses = site.addresses
        self.settings = Settings(
            cache_dir=site.root / "cache",
            index_url=addresses.index_url,
            torch_index_url=addresses.torch_index_url,
            conda_url=addresses.conda_url,
        )

    def profile(self, name="p", **keys):
        values = {key: value for key, value in (FIRST | keys).items() if value is not None}
        (profile,) = load_profiles(self.site.write(f"{name}.yaml", json.dumps(values)))
        return profile

    def lock(self, name="p", upgrade=False, **keys):
        return lock_profile(self.profile(name, **keys), self.settings, upgrade=upgrade)

    def check(self, **keys):
        operation.check_lock(Context(self.settings), self.profile(**keys))


@pytest.fixture
def lab(site, monkeypatch):
    records = {}
    for name, version, build in RECORDS:
        filename = f"{name}-{version}-{build}.conda"
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": []}
        records[filename] = record | {"subdir": "linux-64", "size": 1, "sha256": sha256_of_text(filename)}
    site.write("conda/linux-64/repodata.json", json.dumps({"packages.conda": records}))
    site.write("conda/noarch/repodata.json", "{}")
    site.public.add("uv")
    site.project("static", "static")
    site.project("kernels", "kernels")
    site.public.add("app", requires=["lib"])
    for version in ("1.0", "2.0"):
        site.public.add("lib", version)
    for version in ("1.13.1", "2.0.1"):  # the default index has their builds for CUDA 11.7
        site.public.add("torch", version)
    site.torch.add("torch", "2.0.1+cu118")

    def lock_base(bases, name, platform, glibc, *, custom):
        return LockedBase(name, "sha256:" + sha256_of_text(name), portable=True, glibc=glibc)

    monkeypatch.setattr("envbuild.resolve.base.lock_base", lock_base)
    return Lab(site)


@pytest.fixture
def solves_once(monkeypatch):
    """For a test that locks many times: the channel does not change, and each lock would start a process."""
    solve, solved = CondaSolver.solve, {}

    def solve_once(solver, environment):
        if repr(environment) not in solved:
            solved[repr(environment)] = solve(solver, environment)
        return solved[repr(environment)]

    monkeypatch.setattr(CondaSolver, "solve", solve_once)


@pytest.fixture
def solvers(monkeypatch):
    """The processes of the conda solver that are started during the test."""
    started = []

    class Noted(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__(command, **options)
            if "envbuild.resolve.conda.solver_process" in command:
                started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Noted)
    return started


OLD_TORCH, NEW_TORCH = {"torch": "1.13", "cuda": "11.7"}, {"torch": "2.0", "cuda": "11.7"}
EDITS = st.sampled_from(
    [
        *(OLD_TORCH, NEW_TORCH, {"torch": "2.0", "cuda": "11.8"}),
        *({"python": value} for value in ("3.10", "3.11")),
        *({key: value} for key in ("compiler", "rdma") for value in (True, False, None)),
        *({"flavor": value} for value in ("devel", None)),
        *({"os": value} for value in ("ubuntu20.04", None)),
        *({"packages": value} for value in (["app"], ["app", "lib<2"], ["lib", "./static"], None)),
        *({"extensions": value} for value in (["./kernels"], None)),
        *({"targets": value} for value in ({"gpus": ["A100"]}, None)),
    ]
)


@settings(quick, max_examples=8)
@given(start=st.lists(EDITS, max_size=4), edits=st.lists(EDITS, min_size=1, max_size=2))
@example(start=[OLD_TORCH], edits=[NEW_TORCH, OLD_TORCH])
@example(start=[{"compiler": False}], edits=[{"compiler": None}, {"flavor": "devel"}, {"flavor": None}])
@example(start=[{"packages": ["app", "lib<2"]}], edits=[{"packages": ["app"]}, {"targets": {"gpus": ["A100"]}}])
def test_a_lock_that_was_updated_equals_a_fresh_one_with_the_same_pins(lab, solves_once, start, edits):
    keys = dict(NEW_TORCH)
    for edit in start:
        keys |= edit
    lab.lock(upgrade=True, **keys)
    for edit in edits:
        keys |= edit
        updated = lab.lock(**keys)
        pins = [f"{wheel.name}=={wheel.version}" for wheel in updated.wheels if wheel.name != "torch"]
        fresh = lab.lock("fresh", upgrade=True, constraints=pins, **keys)
        del fresh.inputs["constraints"]
        assert updated == fresh


def test_one_run_of_the_conda_solver_serves_a_whole_lock(lab, solvers):
    lock = lab.lock(compiler=True, rdma=True, conda=["binutils"])
    assert lock.interpreter and lock.compiler and lock.rdma and lock.conda
    assert [process.returncode is not None for process in solvers] == [True]


def test_the_conda_solver_ends_with_a_lock_that_fails(lab, solvers):
    with pytest.raises(InputError, match="absent"):
        lab.lock(conda=["binutils"], packages=["absent"])
    assert [process.returncode is not None for process in solvers] == [True]


def test_a_lock_whose_conda_packages_all_stay_starts_no_solver(lab, solvers):
    first = lab.lock(conda=["binutils"])
    solvers.clear()
    assert lab.lock(conda=["binutils"], packages=["app"]).from_conda_forge == first.from_conda_forge
    assert solvers == []


@pytest.fixture
def first_releases_lock(lab, write):
    """The path of a lock without the fields that later releases added."""
    fields = json.loads(documents.dump(lab.lock(targets={"gpus": ["A100"]})))
    known = json.loads(GOLDEN_PATH.read_text())
    return write("p.lock", json.dumps({name: fields[name] for name in known}, indent=1) + "\n")


def test_a_lock_of_the_first_release_is_up_to_date_and_keeps_its_bytes(lab, first_releases_lock):
    text = first_releases_lock.read_text()
    assert documents.dump(lab.lock(targets={"gpus": ["V100"]})) == text == first_releases_lock.read_text()


def test_a_lock_of_the_first_release_keeps_apts_compiler_and_no_rdma_when_it_is_updated(lab, first_releases_lock):
    lab.lock(packages=["app"], targets={"gpus": ["A100"]})
    fields = json.loads(first_releases_lock.read_text())
    added = set(fields) - set(json.loads(GOLDEN_PATH.read_text()))
    assert added == {"companions", "gpus", "names_hash", "compiler_from_apt"}


def test_a_lock_that_takes_its_compiler_from_apt_goes_on_so_until_it_is_upgraded(lab, write):
    write("p.lock", documents.dump(replace(lab.lock(), compiler=(), compiler_from_apt=True)))
    assert lab.lock(packages=["lib"]).compiler == ()
    assert "gcc" in [package.name for package in lab.lock(upgrade="compiler", packages=["lib"]).compiler]


def test_one_name_to_upgrade_is_not_taken_as_letters(lab):
    lab.lock(packages=["lib<2"])
    assert "lib-2.0-py3-none-any.whl" in [wheel.filename for wheel in lab.lock(upgrade="lib", packages=["lib"]).wheels]


def test_a_mistyped_name_to_upgrade_is_refused_although_the_profile_changed(lab):
    lab.lock()
    with pytest.raises(InputError, match="did you mean `numpy`"):
        lab.lock(upgrade="nunpy", packages=["lib"])


@pytest.mark.parametrize("upgrade", [True, False])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv", 'version = 1\n[[package]]\nname = "torch"\n'),
        ("pixi", "version: 6\nenvironments: {}\n"),
        ("flake", '{"nodes": {"root": {"inputs": {"torch": ["a"]}}}, "version": 7}'),
        ("data", '{"format": 1, "inputs": ["a.jpg"]}'),
    ],
)
def test_a_file_that_is_not_our_lock_is_never_replaced(lab, write, name, text, upgrade):
    path = write(f"{name}.lock", text)
    with pytest.raises(InputError, match="give the profile another `name`") as refusal:
        lab.lock(name, upgrade=upgrade)
    assert "--upgrade" not in refusal.value.fix
    assert path.read_text() == text


@pytest.mark.parametrize("damage", [lambda text: "<<<<<<< HEAD\n" + text, lambda text: text[:300], lambda text: ""])
def test_a_damaged_lock_of_ours_is_made_anew(lab, write, damage):
    path = write("p.lock", damage(documents.dump(GOLDEN)))
    assert lab.lock(upgrade=True) == read_lock(path)


def test_check_sees_that_the_targets_mean_another_platform(lab):
    lab.lock()
    with pytest.raises(InputError, match="is stale: it is for linux/amd64"):
        lab.check(targets={"gpus": ["GH200"]})


def test_no_lock_is_called_up_to_date_if_a_backend_cannot_be_asked(lab, site, server):
    site.add_real_tools()
    packages.project(site.root / "mine", "mine")
    lab.lock(packages=["./mine"])
    lab.check(packages=["./mine"])
    for name in ("setuptools", "wheel", "packaging"):
        server.answer(f"/{name}/", "", status=401)
    lab.settings = replace(lab.settings, index_url=server.url, cache_dir=site.root / "other-cache")
    for command in (lab.check, lab.lock):
        with pytest.raises(HostError, match=r"whether \./mine still fits the lock is unknown"):
            command(packages=["./mine"])
