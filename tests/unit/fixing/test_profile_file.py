"""An edit changes one place of a profile's file, however that is written or saved."""

import pytest

from envbuild import EnvbuildError, load_profiles
from envbuild.fixing.profile_file import ProfileFile
from envbuild.probe.fixes import Edit

HEAD = "# mine\ntorch: '2.4.1'\ncuda: 12.1  # the cluster's\npython: 3.10\n"
ADD = Edit("add", "packages", "new")
SWAP = Edit("replace", "packages", "twin==1", "old==1")
TAKE_OUT = Edit("remove", "packages", old="old==1")
VARIABLE = Edit("set", "env.USE_TF", "0")


def saved(path, *edits):
    (profile,) = load_profiles(path)
    file = ProfileFile(path)
    file.write(file.with_edits(edits, profile), {}, edits)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        ("", ADD, "packages: [new]\n"),
        ("apt: git", ADD, "apt: git\npackages: [new]"),
        ("apt:\n  - git  # a\n\n# end\n...\n", ADD, "apt:\n  - git  # a\npackages:\n  - new\n\n# end\n...\n"),
        ("run:\n- |\n  a\n\n  b\n", ADD, "run:\n- |\n  a\n\n  b\npackages:\n- new\n"),
        ("packages:\napt: git\n", ADD, "packages: [new]\napt: git\n"),
        ("packages:  # none\n", ADD, "packages: [new]  # none\n"),
        ("Packages: ~\n", ADD, "Packages: [new]\n"),
        ("packages: []\n", ADD, "packages: [new]\n"),
        ('packages: ["a", "b",]  # c\n', ADD, 'packages: ["a", "b", "new",]  # c\n'),
        ("packages: [\n  a,  # a\n  b  # b\n]\n", ADD, "packages: [\n  a,  # a\n  b,  # b\n  new\n]\n"),
        ("packages: [\n  a,  # a\n]\n", ADD, "packages: [\n  a,  # a\n  new,\n]\n"),
        ("packages:\n  - 'a'  # a\n  # - b\n", ADD, "packages:\n  - 'a'  # a\n  - 'new'\n  # - b\n"),
        ("packages: a>=1,<2, b  # c\n", ADD, "packages: ['a>=1,<2', b, new]  # c\n"),
        ("packages: |\n  a\n  b\n\napt: git\n", ADD, "packages: |\n  a\n  b\n  new\n\napt: git\n"),
        ("packages:\n\u00a0\u00a0-\u00a0a\n", ADD, "packages:\n\u00a0\u00a0-\u00a0a\n\u00a0\u00a0- new\n"),
        ("# é😀\npackages: [a]\n", ADD, "# é😀\npackages: [a, new]\n"),
        ("packages: [a]\n", Edit("add", "packages", "b[c]>1,<2"), "packages: [a, 'b[c]>1,<2']\n"),
        ("packages: [a, Old == 1]  # c\n", SWAP, "packages: [a, twin==1]  # c\n"),
        ('packages:\n- "old==1"  # c\n- a\n', SWAP, 'packages:\n- "twin==1"  # c\n- a\n'),
        ("packages: old==1\n", SWAP, "packages: twin==1\n"),
        ("packages: a, old==1\n", SWAP, "packages: [a, twin==1]\n"),
        ("packages: |\n  old==1\n  a\napt: git\n", SWAP, "packages: |\n  twin==1\n  a\napt: git\n"),
        ("packages: [old==1, a]\n", TAKE_OUT, "packages: [a]\n"),
        ("packages: [a, old==1]\n", TAKE_OUT, "packages: [a]\n"),
        ("packages:\n  - old==1  # c\n  - a\n", TAKE_OUT, "packages:\n  # c\n  - a\n"),
        ("", VARIABLE, "env: {USE_TF: 0}\n"),
        ("env:\n  A: b  # c\napt: git\n", VARIABLE, "env:\n  A: b  # c\n  USE_TF: 0\napt: git\n"),
        ("env: {A: b}\n", VARIABLE, "env: {A: b, USE_TF: 0}\n"),
        ("env:\n- A=b\n", VARIABLE, "env:\n- A=b\n- USE_TF=0\n"),
        ("env:\n- A: b\n", VARIABLE, "env:\n- A: b\n- USE_TF=0\n"),
        ("env:\n  P: src  # c\n", Edit("set", "env.P", "src:lib"), "env:\n  P: 'src:lib'  # c\n"),
        ("env: A=b\n", VARIABLE, "env: [A=b, USE_TF=0]\n"),
        ("", Edit("set", "flavor", "devel"), "flavor: devel\n"),
        ("packages: &mine [a]\n", ADD, "packages: &mine [a, new]\n"),
    ],
)
def test_only_the_edit_shows(write, before, edit, after):
    assert saved(write("p.yaml", (HEAD + before).encode()), edit).decode() == HEAD + after


def test_a_profile_in_json_stays_json(write):
    path = write("p.yaml", '{"torch": "2.4.1", "cuda": "12.1", "python": "3.10", "packages": ["a"]}')
    assert saved(path, ADD).endswith(b'"packages": ["a", "new"]}')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_encoding_and_the_line_ends_stay(write, encoding, mark, end):
    def encoded(text):
        return (mark + text.replace("\n", end) + "# é\n").encode(encoding)

    assert saved(write("p.yaml", encoded(HEAD)), ADD) == encoded(HEAD + "packages: [new]\n")


def test_a_link_stays_a_link_and_the_file_keeps_its_mode(write, tmp_path):
    real = write("real/p.yaml", HEAD)
    real.chmod(0o640)
    (tmp_path / "p.yaml").symlink_to(real)
    saved(tmp_path / "p.yaml", ADD)
    assert (real.read_text(), real.stat().st_mode & 0o777) == (HEAD + "packages: [new]\n", 0o640)


def test_an_edit_that_would_reach_another_key_is_left_to_the_user(write):
    path = write("p.yaml", HEAD + "packages: &both [a]\nbuild_packages: *both\n")
    with pytest.raises(EnvbuildError, match=r"(?s)p\.yaml:5: .*by hand, add `packages: \[new\]`"):
        saved(path, ADD)
