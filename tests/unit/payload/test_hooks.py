import random
import subprocess
import sys

import pytest

from envbuild.common.shipped import PAYLOAD

TORCH = """
    from types import SimpleNamespace
    backends = SimpleNamespace(cudnn=SimpleNamespace())
    manual_seed = {switch} = print
"""


def output_of(code, **variables):
    env = {"PYTHONPATH": str(PAYLOAD), **variables}
    return subprocess.check_output([sys.executable, "-BSc", code], env=env, text=True).strip()


def test_the_seed_is_applied_when_random_is_imported():
    drawn = output_of("import envbuild_seed, random; print(random.random())", ENVBUILD_SEED="7")
    assert float(drawn) == random.Random(7).random()


@pytest.mark.parametrize("switch", ["use_deterministic_algorithms", "set_deterministic"])
def test_torch_is_seeded_and_made_deterministic(write, switch):
    write("torch.py", TORCH.format(switch=switch))
    assert output_of("import envbuild_seed, torch", ENVBUILD_SEED="7", ENVBUILD_DETERMINISTIC="1") == "7\nTrue"


def test_a_user_without_a_writable_home_gets_one(tmp_path):
    code = "import envbuild_user, os; print(os.environ['HOME'])"
    assert output_of(code, HOME=str(tmp_path / "absent"), TMPDIR=str(tmp_path)).startswith(f"{tmp_path}/envbuild-home-")
