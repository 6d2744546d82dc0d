import pytest

from envbuild import load_profiles
from envbuild.common.errors import InputError
from envbuild.profile.own_code import MainModule

HEAD = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\n"


@pytest.mark.parametrize(
    "text",
    [
        "scripts: [tools/a.py, -m app.b]",
        "scripts: tools/a.py, -m app.b",
        "scripts:\n  - python tools\\a.py\n  - python3 -m app.b\n  - ./tools/a.py",
    ],
)
def test_scripts_are_read_as_people_type_them(write, tmp_path, text):
    (profile,) = load_profiles(write("p.yaml", HEAD + text))
    assert profile.scripts == (tmp_path / "tools/a.py", MainModule("app.b"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("scripts: [train.py --steps 1]", "has arguments"),
        ("scripts: [-m app.train config]", "has arguments"),
        ("scripts: [train.sh]", "not a Python script"),
        ("scripts: [-m app/train]", "not a module's name"),
        ("checks: [{rnu: make}]", "unknown key `rnu`"),
        ("checks: [{run: }]", "no command"),
        ("checks: [{}, {run: [a, b]}]", "found a list"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_place(write, text, said):
    with pytest.raises(InputError, match=said) as raised:
        load_profiles(write("p.yaml", HEAD + text))
    assert "p.yaml:4" in str(raised.value)
