import pytest

from envbuild import InputError, load_settings


def test_sections_and_variables_are_merged_key_by_key(write, monkeypatch):
    write(".config/envbuild/envbuild.yaml", "cluster: {account: user, partition: user, qos: user}\n")
    write("envbuild.yaml", "cluster: {partition: folder, qos: folder}\n")
    monkeypatch.setenv("ENVBUILD_CLUSTER_QOS", "variable")
    cluster = load_settings().cluster
    assert (cluster.account, cluster.partition, cluster.qos) == ("user", "folder", "variable")


def test_a_time_stays_as_typed(write):
    write("envbuild.yaml", "cluster:\n  time: 12:00:00\n")
    assert load_settings().cluster.time == "12:00:00"


def test_forwarded_names_may_end_in_a_star(write):
    write("envbuild.yaml", "cluster:\n  forward: WANDB_*, HF_TOKEN\n")
    assert load_settings().cluster.forward == ("WANDB_*", "HF_TOKEN")


@pytest.mark.parametrize("line", ["account: a b", "time: noon", "env: {A*: b}", "directives: [exclusive]"])
def test_a_value_that_would_break_a_job_script_is_refused(write, line):
    write("envbuild.yaml", f"cluster:\n  {line}\n")
    with pytest.raises(InputError, match=r"envbuild\.yaml:2"):
        load_settings()
