from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from envbuild import InputError, load_profiles
from envbuild.common.yamltext import read_yaml
from tests.rig.site import SMALL
from tests.unit.fuzzing import quick, text_of

PIECES = [
    *":-[]{},&*!|>'\"#?%@\n\t\u00a0\u200b\x85\u2028\0",
    ": ",
    "- ",
    "\n  ",
    "a",
    "<<",
    "---",
    "&a ",
    "*a",
    "\\ud800",
]
KEYS = ["packages", "copy", "env", "run", "matrix", "targets", "extends", "ignore", "indexes", "checks", "exclude"]


def plain(node):
    if isinstance(node.value, dict):
        return {key: plain(value) for key, value in node.value.items()}
    return [plain(item) for item in node.value] if isinstance(node.value, list) else node.value


@quick
@given(text_of(PIECES, 20))
def test_any_text_is_read_or_refused(write, text):
    with suppress(InputError):
        assert read_yaml(write("a.yaml", text.encode())).line >= 1


@quick
@given(st.sampled_from(KEYS), text_of([*PIECES, "python", "/x", "~", "https://h"]))
def test_any_value_of_a_key_is_read_or_refused(write, key, text):
    with suppress(InputError):
        assert load_profiles(write("p.yaml", f"{SMALL}{key}: {text}".encode()))


words = text_of(["a", " ", ": ", "#", "\n", "'", "3.10", "é"], 5)
trees = st.recursive(words, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3))


@quick
@given(trees, st.booleans())
def test_what_pyyaml_writes_is_read_back(write, tree, flow):
    text = yaml.safe_dump({"key": tree}, default_flow_style=flow, allow_unicode=True)
    assert plain(read_yaml(write("a.yaml", text.encode()))) == {"key": tree}


def pasted(script):
    """A profile as a web page gives it, with no-break spaces where YAML needs plain ones."""
    text = "run:\u00a0|\n" + "".join(f"\u00a0\u00a0{line}\n" for line in script.splitlines()) + "next:\u00a0x\n"
    return text.encode()


def test_no_break_spaces_in_a_script_are_kept(write):
    script = "cat <<END\n\u00a0\u00a0indented\n\nprice:\u00a010\u00a0EUR\nEND\n"
    assert plain(read_yaml(write("a.yaml", pasted(script)))) == {"run": script, "next": "x"}


@pytest.mark.parametrize("line", ["\u00a0\u00a0indented", "price:\u00a010"])
def test_a_no_break_space_that_folding_would_lose_is_refused(write, line):
    with pytest.raises(InputError, match=r"a\.yaml:3: .*no-break space.*\n  fix: type a plain space"):
        read_yaml(write("a.yaml", pasted(f"cat <<END\n{line}\nEND\n").replace(b"|", b">")))


def test_a_control_character_is_named_with_its_line(write):
    with pytest.raises(InputError, match=r"a\.yaml:2: a control character"):
        read_yaml(write("a.yaml", b"a: b\r\n\x1a"))
