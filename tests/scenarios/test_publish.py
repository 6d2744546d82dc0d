"""Real registries. The reports that say `passed` are made up here; test_gpu_path.py earns them on stand-in GPUs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from envbuild.common import documents
from envbuild.validation.kept import keep_report
from tests.rig import registries
from tests.rig.nvidia import gpu_report
from tests.rig.published import attach, digest_at, published, tags
from tests.rig.site import SMALL

READABLE = "1.11.0-cu115-py3.7"


def validated(site, image_id, **fields):
    keep_report(gpu_report(image_id, **fields), Path(site.env["ENVBUILD_CACHE_DIR"]))


def test_the_gate(site, hub):
    repository = f"{hub}/team/gate"
    assert "no repository" in site.build(SMALL, "--push", status=2).err
    done = site.build(SMALL + f"image: {repository}\n", "--push", status=1)
    assert "has not passed on a GPU" in done.err and tags(repository) == []
    image_id = done.report["image_id"]
    imported = site("build", "p.yaml", "--no-gpu", PYTHONPROFILEIMPORTTIME="1").err
    assert "envbuild.operations.build" in imported and "envbuild.resolve.locker" not in imported
    assert "not been validated" in site("push", "p.yaml", "--allow-unverified", "--cache-dir=empty-cache", status=1).err
    validated(site, image_id, verdict="failed")
    assert "failed validation" in site("push", "p.yaml", "--allow-unverified", status=1).err
    site("validate", "p.yaml", "--no-gpu")
    assert "failed validation" in site("push", "p.yaml", "--allow-unverified", status=1).err and tags(repository) == []
    validated(site, image_id)
    pushed = site("push", "p.yaml", "--json").report
    assert (pushed["image_id"], pushed["verdict"]) == (image_id, "passed")
    assert tags(repository) == sorted(pushed["tags"]) and digest_at(f"{repository}:{READABLE}") == pushed["digest"]
    derived = site.derive(done.report["image"], "ENV CHANGED=1")
    site("validate", derived, "--no-gpu")
    assert "not built by envbuild" in site("push", derived, "--allow-unverified", status=2).err


def test_the_immutable_tag_is_never_overwritten(site, hub, docker):
    repository = f"{hub}/team/immutable"
    text = SMALL + f"image: {repository}\nrun: date +%N >/opt/when\n"
    first = site.build(text, "--push", "--allow-unverified").report
    assert site("inspect", f"{repository}:{READABLE}", "--json").report["verdict"] == "static-only"
    docker.remove_image(first["image_id"], force=True)
    assert "nothing is built" in site.build(text, "--push", "--candidate", "--skip-published").err
    assert "never overwritten" in site.build(text, "--builder=classic", "--push", "--allow-unverified", status=1).err
    fixed = first["published"]["tags"][0]
    assert (
        "immutable"
        in site.build(SMALL, "--push", "--allow-unverified", f"--to={repository}:{fixed}", name="other", status=2).err
    )
    assert digest_at(f"{repository}:{fixed}") == first["published"]["digest"]


def test_build_here_validate_there_promote_and_roll_back(site, hub, docker):
    repository = f"{hub}/team/flow"
    text = SMALL + f"image: {repository}\ntargets: {{gpus: [V100, A100]}}\n"
    old = site.build(text, "--push", "--candidate").report
    new = site.build(text + "packages: [tiny]\n", "--push", "--candidate", name="new").report
    old_ref, new_ref = old["published"]["reference"], new["published"]["reference"]
    assert READABLE not in tags(repository)

    docker.remove_image(new["image_id"], force=True)
    assert (
        site("validate", new_ref, "--attach", "--json", "--cache-dir=gpu-host", status=3).report["image_id"]
        == new["image_id"]
    )
    site.env["DOCKER_HOST"] = "unix:///nowhere"
    assert "has not passed" in site("promote", new_ref, status=1).err and "stable" not in tags(repository)

    report = site.write("report.json", documents.dump(gpu_report(old["image_id"])))
    assert "which is not" in site("promote", new_ref, "--report", report, status=2).err
    promoted = site("promote", old_ref, "--report", report, "--json").report
    assert (promoted["targets_run"], promoted["targets_not_run"]) == (["A100"], ["V100"])
    assert "has not run on V100" in site("promote", old_ref, "--require-targets", status=1).err

    cards = [
        gpu_report(new["image_id"], name, capability)
        for name, capability in (("A100", "8.0"), ("V100", "7.0"), ("T4", "7.5"))
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda report: attach(new_ref, report), cards))
    assert "--other-profile" in site("promote", new_ref, status=2).err
    promoted = site("promote", new_ref, "--require-targets", "--other-profile", "--json").report
    assert (
        promoted["passed_on"] == ["A100", "T4", "V100"]
        and digest_at(f"{repository}:stable") == new["published"]["digest"]
    )
    site("promote", f"{repository}@{promoted['previous']['stable']}", "--other-profile")
    assert digest_at(f"{repository}:stable") == old["published"]["digest"]

    attach(new_ref, gpu_report(new["image_id"], "L4", "8.9", "failed"))
    assert "failed on L4" in site("promote", new_ref, status=1).err
    changes = site("diff", old_ref, new_ref, "--json").json
    assert {"kind": "package", "name": "tiny", "before": None, "after": "1.0"} in changes
    of_lock = site("diff", "p.lock", new_ref, "--json").json
    assert [change["name"] for change in of_lock if change["kind"] != "stack"] == ["tiny"]


def test_evidence_is_read_without_layers_and_rebuilds_the_same_inputs(site, hub, scratch):
    built = site.build(SMALL + f"image: {hub}/team/evidence\npackages: [tiny]\n", "--push", "--candidate").report
    reference = built["published"]["reference"]
    layers = published(reference).manifest.body["layers"]
    logged = (scratch / "hub/log").stat().st_size
    found = site("inspect", reference, "--json", "--extract", "again", DOCKER_HOST="unix:///nowhere").report
    assert not any(layer["digest"] in (scratch / "hub/log").read_text()[logged:] for layer in layers)
    assert found["labels"]["org.opencontainers.image.base.name"] == "nvidia/cuda:11.5.2-base-ubuntu20.04"
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(found["sbom"])) is None
    urls = " ".join(component["purl"] for component in found["sbom"]["components"])
    assert all(url in urls for url in ("pkg:pypi/tiny@1.0", "pkg:conda/python@3.7", "/libc6@", "pkg:oci/cuda@"))
    assert site("build", "again/p.yaml", "--locked", "--no-gpu", "--json").report["image_id"] == built["image_id"]


def test_logins_come_from_the_config_a_helper_or_gitlab(site, tmp_path):
    site.build(SMALL)
    site.env["DOCKER_CONFIG"] = str(site.folder / "docker")
    with registries.basic_registry(tmp_path / "registry") as registry:
        push = ["push", "p.yaml", "--allow-unverified", "--to", f"{registry}/team/private"]
        for config in ("{}", registries.auths(registry, "wrong")):
            site.write("docker/config.json", config)
            assert f"docker login {registry}" in site(*push, status=3).err
        site(*push, CI_REGISTRY=registry, CI_REGISTRY_USER=registries.USER, CI_REGISTRY_PASSWORD=registries.PASSWORD)
        site(*push, DOCKER_AUTH_CONFIG=registries.auths(registry))
        site.write("docker/config.json", json.dumps({"credsStore": "tests"}))
        assert "credential helper" in site(*push, status=3).err
        site.tool(
            "docker-credential-tests",
            f"echo '{json.dumps({'Username': registries.USER, 'Secret': registries.PASSWORD})}'",
        )
        assert registries.PASSWORD not in site(*push, "-v").text


def test_bearer_tokens_are_renewed_and_promotion_crosses_repositories(site, tmp_path):
    validated(site, site.build(SMALL).report["image_id"])
    with registries.bearer_registry(tmp_path / "registry") as (registry, expired):
        push = ["push", "p.yaml", "--json", "--to", f"{registry}/team/candidates"]
        assert "login" in site(*push, status=3, DOCKER_AUTH_CONFIG=registries.auths(registry, "wrong")).err
        site.env["DOCKER_AUTH_CONFIG"] = registries.auths(registry)
        expired.update(engine=10_000, envbuild=10_000)
        assert "refuses access" in site(*push, status=3).err
        expired.clear()
        assert "has no" in site("inspect", f"{registry}/team/candidates:{READABLE}", status=2).err
        expired.update(engine=1, envbuild=1)
        pushed = site(*push).report
        site("promote", pushed["reference"], "--to", f"{registry}/team/released")
        released = site("inspect", f"{registry}/team/released:stable", "--json").report
        assert (released["digest"], released["verdict"]) == (pushed["digest"], "passed")


@pytest.mark.parametrize("hangs", [False, pytest.param(True, marks=pytest.mark.large)], ids=["dies", "hangs"])
def test_a_registry_that_breaks_mid_push_ends_in_an_error_and_no_tag(site, hub, hangs):
    site.build(SMALL + f"run: head -c 9M /dev/urandom >/opt/{hangs}\n")
    started = time.monotonic()
    with registries.breaking_link(hub, hangs) as registry:
        done = site(
            "push",
            "p.yaml",
            "--allow-unverified",
            f"--to={registry}/team/broken",
            status=3,
            ENVBUILD_NETWORK_TIMEOUT="4",
        )
    assert time.monotonic() - started < 60 and done.out == "" and registry in done.err
    assert tags(f"{hub}/team/broken") == []
