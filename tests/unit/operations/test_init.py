import yaml

from envbuild.operations.init import InitRequest, Wishes, init
from envbuild.session.context import Context


def test_the_profile_is_for_the_platform_of_its_gpu():
    assert "platform: linux/arm64" in init(Context(), InitRequest(Wishes(gpus=("GH200",)))).text


def test_paths_start_where_the_profile_is_saved_and_its_findings_come_with_it(write, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_INDEX_URL", tmp_path.as_uri())
    source = write("lab/pyproject.toml", '[project]\nname = "lab"\nrequires-python = ">=3.12"\n')
    request = InitRequest(Wishes(torch="2.4.1", python="3.11"), source, tmp_path / "profiles/p.yaml")
    result = init(Context(), request)
    assert "project: ../lab\n" in result.text
    assert [finding.code for finding in result.findings] == ["project-python"]


def test_a_script_that_is_left_out_stays_in_view(write, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBUILD_INDEX_URL", tmp_path.as_uri())
    text = init(Context(), InitRequest(source=write("lab/train.py", "import labtools").parent)).text
    assert text.splitlines()[-1].startswith("# warning: lab/train.py cannot run")
    assert "scripts" not in yaml.safe_load(text)
