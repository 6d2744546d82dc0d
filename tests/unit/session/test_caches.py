from pathlib import Path
from types import SimpleNamespace

import pytest

from envbuild.common.progress import SILENT
from envbuild.engine.invocation import Invocation
from envbuild.session.caches import hugging_face_token, with_caches

IMAGE = SimpleNamespace(labels={}, architecture="amd64", config={})


@pytest.fixture(autouse=True)
def token(write, monkeypatch, tmp_path):
    for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "models/hf"))
    return write("models/hf/token", "hf_mine\n")


def invocation():
    return with_caches(Invocation(["true"], None, {}, []), IMAGE, SILENT)


def test_models_are_shared_with_the_host(tmp_path):
    asked = invocation()
    assert asked.folders[asked.env["HF_HOME"] + "/hub"] == tmp_path / "models/hf/hub"
    assert asked.folders[asked.env["HF_HOME"] + "/datasets"] == tmp_path / "models/hf/datasets"


@pytest.mark.parametrize(
    "variables",
    [{}, {"TORCH_HOME": "models"}, {"TORCH_HOME": "models/hf"}, {"HF_HUB_CACHE": "models/hf"}],
)
def test_no_folder_that_holds_the_token_is_mounted(token, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    asked = invocation()
    assert [folder for folder in asked.folders.values() if token.is_relative_to(folder)] == []
    assert "hf_mine" not in asked.env.values()


def test_a_login_inside_one_container_does_not_reach_the_next():
    asked = invocation()
    assert [inside for inside in asked.folders if Path(asked.env["HF_TOKEN_PATH"]).is_relative_to(inside)] == []


def test_the_callers_token_is_the_variable_or_else_the_login(monkeypatch):
    assert hugging_face_token() == "hf_mine"
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert hugging_face_token() == "hf_other"
