"""The main job through its GPU path: real torch 2.4.1, on a real engine, with stand-in GPUs (tests/rig/cuda)."""

import pytest

from tests.rig.gpu_host import NCCL_ERROR, NCCL_HANGS, NCCL_WRONG_SUM, ON_TWO_CARDS
from tests.rig.published import digest_at, tags

READABLE = "2.4.1-cu121-py3.11"


def statuses(done):
    return {check["name"]: check["status"] for check in done.report["checks"]}


def validate(real_2, tmp_path, *flags, **options):
    """With a store of its own, so that the image's other tests do not learn of the result."""
    return real_2("validate", real_2.image, "--json", "--cache-dir", tmp_path, *flags, **options)


@pytest.mark.large
def test_build_push_promote_and_run_and_a_wrong_result_moves_no_tag(real_2, gpu_host, hub, docker):
    repository = f"{hub}/team/real"
    done = real_2("build", "p.yaml", "--push", "--json")
    assert gpu_host.last_call()["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert done.report["verdict"] == "passed"
    assert [card["validated"] for card in done.report["gpus"]] == [True, True]
    assert {statuses(done)[name] for name in ON_TWO_CARDS} == {"pass"}
    assert {"gpu0:compile", "gpu1:compile"} <= set(statuses(done))  # it gives no value: Triton needs a real driver
    assert "through cudnn" in done.check("gpu1:convolution")
    published = done.report["published"]
    assert digest_at(f"{repository}:{READABLE}") == published["digest"]

    assert real_2("promote", published["reference"], "--json").report["passed_on"] == ["Stand-in A100"]
    assert digest_at(f"{repository}:stable") == published["digest"]
    code = "import torch; print(torch.cuda.device_count(), (torch.ones(3, device='cuda:1') * 2).sum().item())"
    assert real_2("run", "p.yaml", "--", "python", "-c", code).out == "2 6.0\n"

    before = tags(repository)
    gpu_host.has(wrong_convolution=True, cards=1)
    real_2.write("next.yaml", "extends: p.yaml\nenv: {RELEASE: next}\n")
    done = real_2("build", "next.yaml", "--push", "--json", status=1)
    assert done.report["verdict"] == "failed" and "published" not in done.report
    assert done.check("gpu0:convolution").startswith("fail: the output differs from the CPU's")
    assert "failed on Stand-in A100" in real_2("push", "next.yaml", "--allow-unverified", status=1).err
    assert tags(repository) == before
    assert digest_at(f"{repository}:stable") == digest_at(f"{repository}:{READABLE}") == published["digest"]
    assert docker.inspect_image(f"{repository}:{READABLE}")["Id"] == published["image_id"]


@pytest.mark.large
def test_wrong_results_fail_also_on_geforce_with_an_older_driver_and_nothing_is_pushed(real_2, gpu_host, hub):
    gpu_host.has(wrong_convolution=True, wrong_compile=True, cards=1, geforce=True, driver_cuda=12000)
    real_2.write("wrong.yaml", f"extends: p.yaml\nenv: {{RELEASE: wrong}}\nimage: {hub}/team/wrong\n")
    done = real_2("build", "wrong.yaml", "--push", "--json", status=1)
    assert gpu_host.last_call()["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert done.report["verdict"] == "failed" and "published" not in done.report
    assert done.check("gpu0:convolution").startswith("fail: the output differs from the CPU's")
    assert done.check("gpu0:compile").startswith("fail: the compiled function differs from the CPU's")
    assert statuses(done)["gpu0:matmul"] == "pass"
    assert "failed on Stand-in" in real_2("push", "wrong.yaml", "--allow-unverified", status=1).err
    assert tags(f"{hub}/team/wrong") == []


@pytest.mark.large
def test_mig_instances_pass_and_nccl_is_not_tried(real_2, gpu_host, tmp_path):
    gpu_host.has(mig=True)
    done = validate(real_2, tmp_path)
    assert done.report["verdict"] == "passed"
    assert [card["validated"] for card in done.report["gpus"]] == [True, True]
    assert done.check("nccl").startswith("skip: the host's cards are MIG") and "turn MIG off" in done.check("nccl")


@pytest.mark.large
def test_a_full_card_is_skipped_and_the_other_passes(real_2, gpu_host, tmp_path):
    gpu_host.has(full_cards=1, wsl=True)
    done = validate(real_2, tmp_path)
    assert done.report["facts"]["driver"] == "570.124.06"  # under WSL2, libcuda's name ends in 1.1
    assert done.report["verdict"] == "passed"
    assert done.check("gpu0:device").startswith("skip: the host's Stand-in A100 is full")
    assert "--gpus" in done.check("gpu0:device")


@pytest.mark.large
def test_a_compiled_function_with_a_wrong_value_fails_also_on_geforce_with_an_older_driver(real_2, gpu_host, tmp_path):
    gpu_host.has(wrong_compile=True, cards=1, geforce=True, driver_cuda=12000)
    done = validate(real_2, tmp_path, status=1)
    assert [name for name, status in statuses(done).items() if status == "fail"] == ["gpu0:compile"]
    assert done.check("gpu0:compile").startswith("fail: the compiled function differs from the CPU's")


def test_an_old_driver_is_the_hosts_fault(real_2, gpu_host, tmp_path):
    gpu_host.has(driver_cuda=11040, cards=1, gke=True)  # no toolkit is there to refuse the container
    done = validate(real_2, tmp_path, status=3)
    assert done.report["verdict"] == "static-only"
    assert done.check("gpu0:device").startswith("skip: the host's driver has CUDA 11.4")
    assert "Upgrade it" in done.check("gpu0:device")


@pytest.mark.large
@pytest.mark.parametrize(("nccl", "cause"), [(NCCL_ERROR, "unhandled cuda error"), (NCCL_HANGS, "no answer")])
def test_nccl_that_errors_or_hangs_is_the_hosts_fault(real_2, gpu_host, tmp_path, nccl, cause):
    gpu_host.has(nccl=nccl)
    done = validate(real_2, tmp_path, ENVBUILD_CHECK_TIMEOUT="45")
    assert done.report["verdict"] == "passed"
    assert done.check("nccl").startswith("warn") and cause in done.check("nccl")
    assert "this host's cards" in done.check("nccl") and "NCCL_P2P_DISABLE=1" in done.check("nccl")


@pytest.mark.large
def test_the_hosts_nccl_variables_reach_the_probe(real_2, gpu_host, tmp_path):
    gpu_host.has(nccl=NCCL_HANGS)
    done = validate(real_2, tmp_path, NCCL_P2P_DISABLE="1", NCCL_SOCKET_IFNAME="ib0")
    assert done.check("nccl").startswith("pass")
    assert "NCCL_SOCKET_IFNAME" not in gpu_host.last_call()


@pytest.mark.large
def test_a_wrong_sum_is_the_images_fault(real_2, gpu_host, tmp_path):
    gpu_host.has(nccl=NCCL_WRONG_SUM)
    assert validate(real_2, tmp_path, status=1).check("nccl") == "fail: an all-reduce over 2 cards gave [4.0], not 3.0"


@pytest.mark.large
def test_cudnn_that_aborts_for_want_of_the_drivers_link_is_the_hosts_fault(real_2, gpu_host, tmp_path):
    gpu_host.has(no_driver_link=True, cudnn_needs_link=True, cards=1)
    done = validate(real_2, tmp_path, status=3)
    assert done.check("driver-link").startswith("warn")
    assert done.check("gpu0:convolution").startswith("skip: this host gives the container libcuda.so.1 but no")


@pytest.mark.large
def test_a_run_on_the_repaired_host_answers_its_failure(real_2, gpu_host, tmp_path):
    gpu_host.has(wrong_convolution=True, cards=1)
    validate(real_2, tmp_path, status=1)
    run = ["run", real_2.image, "--cache-dir", tmp_path, "--", "true"]
    assert "failed on Stand-in A100 (gpu0:convolution)" in real_2(*run).err
    gpu_host.has(cards=1)
    assert len(validate(real_2, tmp_path).report["retests"]) == 1
    assert real_2(*run).err == ""
