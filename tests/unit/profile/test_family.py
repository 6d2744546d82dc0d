import json

import jsonschema
import pytest
import yaml

from envbuild import InputError, load_profiles
from envbuild.profile.schema import profile_schema
from envbuild.profile.writer import dump_profile
from tests.rig.site import ROOT, SMALL
from tests.unit.profile.huge_profiles import HUGE_PROFILES

CLEAN = "torch: 2.10\ncuda: 12.8\npython: 3.10\npackages:\n  - torchvision\nenv:\n  LIMIT: 12:00:00\n  FLAG: no\n"


@pytest.fixture
def load(write):
    def load(content, name="p.yaml"):
        profiles = load_profiles(write(name, content if isinstance(content, bytes) else content.encode()))
        return profiles[0] if len(profiles) == 1 else profiles

    return load


def test_values_are_read_as_typed(load):
    profile = load(CLEAN)
    assert (profile.name, profile.torch, profile.cuda, profile.python) == ("p", "2.10", "12.8", "3.10")
    assert profile.env == {"LIMIT": "12:00:00", "FLAG": "no"}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "  \n"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace("cuda:", "CUDA:").replace("2.10", "v2.10"),
        CLEAN.replace("12.8", "cu128"),
        CLEAN.replace("2.10\ncuda: 12.8", "2.10+cu128"),
        CLEAN.replace(":\n  - torchvision", ": torchvision"),
        CLEAN.replace("LIMIT: ", "- LIMIT=").replace("FLAG: ", "- FLAG="),
        "---\n" + CLEAN + "apt:\nrun: []\nbase: ~\n",
    ],
)
def test_files_as_people_save_them(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SMALL + "pakages: [x]\n", ["p.yaml:4", "did you mean `packages`"]),
        (SMALL + "cuda: 11.3\n", ["p.yaml:4", "repeated", "line 2"]),
        (SMALL + "CUDA: 11.3\n", ["p.yaml:4", "repeated"]),
        (SMALL + "env:\n\tA: b\n", ["p.yaml:5", "tabs"]),
        (SMALL + 'env: {A: "x\\nRUN evil"}\n', ["p.yaml:4", "line break"]),
        (SMALL + "env: {A B: c}\n", ["variable's name"]),
        (SMALL + "apt: ['vim; reboot']\n", ["apt package"]),
        (SMALL + "apt: [--allow-downgrades]\n", ["apt package"]),
        (SMALL + "base: 'ubuntu AS x'\n", ["image name"]),
        (SMALL + "copy: {a: relative}\n", ["not absolute"]),
        (SMALL + "run:\n  - echo a: b\n", ["p.yaml:5", "quotes"]),
        (SMALL + "run:\n  - ! true\n", ["p.yaml:5", "quotes"]),
        (SMALL + "packages: ['numpy=1.2']\n", ["p.yaml:4", "not a requirement"]),
        (SMALL + "extends: p.yaml\n", ["cycle"]),
        (SMALL + "requirements: nowhere.txt\n", ["p.yaml:4", "nowhere.txt"]),
        (SMALL.replace("1.11.0", "1.11.0+cu113"), ["+cu113", "11.5"]),
        (SMALL.replace("3.7", "3,7"), ["p.yaml:3", "Python version"]),
        (SMALL.encode() + "name: caf\xe9\n".encode("latin-1"), ["p.yaml:4", "UTF-8"]),
        ("", ["does not set torch or cuda or python"]),
        ("- a\n", ["key: value"]),
    ],
)
def test_bad_input_names_the_place_the_cause_and_a_fix(load, text, words):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert refusal.value.fix
    assert all(word in str(refusal.value) for word in words), refusal.value


@pytest.mark.parametrize(("text", "cause"), HUGE_PROFILES)
def test_huge_input_is_refused(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_a_child_extends_its_parent_with_paths_relative_to_each(load, tmp_path):
    load(
        SMALL + "name: parent\npackages: [a==1, b]\nenv: {A: 1, B: 1}\ncopy: {数据 1.txt: /opt/x}\n",
        "共享 dir/base.yaml",
    )
    child = load("extends: 共享 dir/base.yaml\npython: 3.8\npackages: [a==2]\nenv: {B: 2}\n")
    assert (child.name, child.python, child.env) == ("p", "3.8", {"A": "1", "B": "2"})
    assert [requirement.text(tmp_path) for requirement in child.packages] == ["b", "a==2"]
    assert child.copy == ((tmp_path / "共享 dir/数据 1.txt", "/opt/x"),)


def test_a_matrix_expands_without_what_it_excludes(load):
    family = load(
        "torch: 2.4.1\nmatrix:\n  cuda: [11.8, 12.1]\n  python: [3.10, 3.11]\n"
        "  exclude:\n    - {cuda: cu118, python: 3.10}\n"
    )
    assert [profile.name for profile in family] == ["p-cu118-py3.11", "p-cu121-py3.10", "p-cu121-py3.11"]


def test_an_exclusion_that_matches_nothing_is_refused(load):
    with pytest.raises(InputError, match=r"no python 3\.1 to exclude"):
        load(SMALL + "matrix: {python: [3.10], exclude: [{python: 3.1}]}")


def test_a_folder_leaves_out_partial_parents_and_settings(write, tmp_path):
    write("profiles/common.yaml", "packages: [tiny]\n")
    write("profiles/envbuild.yaml", "builder: classic\n")
    write("profiles/a.yaml", SMALL + "extends: common.yaml\n")
    assert [profile.name for profile in load_profiles(tmp_path / "profiles")] == ["a"]


def test_requirements_files_are_read_as_pip_reads_them(load, write):
    write("req/limits.txt", "tiny<2\n")
    write("req/more.txt", "-c limits.txt\n--extra-index-url=https://u:pw@index.invalid/simple\n-f ./wheels\n")
    digest = "0" * 64
    write(
        "req/main.txt",
        f"-r more.txt  # a comment\nA_b[x]>=1 ; python_version<'4' \\\n  --hash=sha256:{digest}\n"
        "-e git+https://git.invalid/r@v1#egg=r\n-e ../lib[dev]\n",
    )
    profile = load(SMALL + "requirements: req/main.txt\n")
    assert yaml.safe_load(dump_profile(profile)) == yaml.safe_load(SMALL.replace(": ", ": !!str ")) | {
        "name": "p",
        "packages": [
            f'a-b[x]>=1 ; python_version < "4" --hash=sha256:{digest}',
            "-e r @ git+https://git.invalid/r@v1#egg=r",
            "-e ./lib[dev]",
        ],
        "constraints": ["tiny<2"],
        "find_links": ["./req/wheels"],
        "extra_indexes": ["https://index.invalid/simple"],
    }
    assert load(dump_profile(profile)).packages == profile.packages


def test_the_schema_fits_the_shipped_profiles():
    validator = jsonschema.Draft7Validator(json.loads(profile_schema()))
    assert all(validator.is_valid(yaml.safe_load(path.read_text())) for path in (ROOT / "profiles").glob("*.yaml"))


def test_the_schema_refuses_an_unknown_key():
    validator = jsonschema.Draft7Validator(json.loads(profile_schema()))
    assert not validator.is_valid({"pakages": []})


def test_a_loop_of_links_under_extends_is_named_at_its_line(load, tmp_path):
    (tmp_path / "loop.yaml").symlink_to("loop.yaml")
    with pytest.raises(InputError, match=r"p\.yaml:4: cannot read loop\.yaml"):
        load(SMALL + "extends: loop.yaml\n")


def test_a_cycle_through_a_link_is_refused(load, tmp_path):
    (tmp_path / "alias.yaml").symlink_to("p.yaml")
    with pytest.raises(InputError, match="cycle"):
        load(SMALL + "extends: alias.yaml\n")


@pytest.mark.parametrize(
    "line",
    [
        "run: [a, b, c]",
        "checks: [a, b, c]",
        "requirements: [a, b, c]",
        "indexes: [a, b, c]",
        "find_links: [a, b, c]",
        "ignore: [a, b, c]",
        "copy: {a: /a, b: /b, c: /c}",
        "targets: {gpus: 'a, b, c'}",
        "exclude: [{os: a}, {os: b}, {os: c}]",
    ],
)
def test_a_list_over_the_limit_is_refused(load, monkeypatch, line):
    monkeypatch.setattr("envbuild.common.limits.LIST_ENTRIES", 2)
    with pytest.raises(InputError, match=r"p\.yaml:4: .* has 3 entries"):
        load(SMALL + line)


def test_two_images_of_one_name_are_refused(write, tmp_path):
    for name in ("a.yaml", "b.yaml"):
        write(name, SMALL + "name: same\n")
    with pytest.raises(InputError, match="also makes an image named `same`"):
        load_profiles(tmp_path)
