import marshal
import sys
import types

import pytest

from envbuild.payload import compile_shard


def test_the_bytes_do_not_depend_on_what_else_refers_to_a_constant():
    code = compile("x = (1.5, 'some text')", "a.py", "exec")
    alone = compile_shard.marshalled(code)
    constant = code.co_consts[0][0]
    assert (constant, compile_shard.marshalled(code)) == (1.5, alone)


@pytest.mark.parametrize("version", [(3, 7), sys.version_info])
def test_a_set_that_holds_none_survives_being_put_in_order(monkeypatch, version):
    monkeypatch.setattr(compile_shard, "sys", types.SimpleNamespace(version_info=version))
    code = compile("[x in {None, (None, 1), 'a'} for x in (None, (None, 1), 'a', 'b')]", "a.py", "eval")
    assert eval(marshal.loads(compile_shard.marshalled(code))) == [True, True, True, False]
