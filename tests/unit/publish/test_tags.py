import json

import pytest

from envbuild import EnvbuildError, InputError
from envbuild.lock.model import read_lock
from envbuild.oci.reference import Reference
from envbuild.publish.evidence import attach_report, attached_reports
from envbuild.publish.gate import Policy
from envbuild.publish.sbom import make_sbom
from envbuild.publish.tags import move_tags, require_movable, tags_to_move
from envbuild.recipe.labels import Identity
from envbuild.validation.kept import keep_report
from envbuild.validation.report import Facts
from tests.rig.nvidia import gpu_report
from tests.unit.memory_registry import memory_repository, put_image

LABELS = {"envbuild.tag": "readable", "envbuild.input-hash": "f" * 64}
IMMUTABLE = "readable-" + "f" * 16


@pytest.fixture
def image():
    return put_image(memory_repository(), IMMUTABLE, labels=LABELS)


def test_a_tag_moves_to_an_image_that_has_passed(image, tmp_path):
    attach_report(image, gpu_report(image.id))
    assert move_tags([image], ["stable"], Policy(), tmp_path) == "passed"
    assert image.repository.existing("stable").digest == image.id


def test_a_failure_that_only_this_host_has_seen_stops_it(image, tmp_path):
    attach_report(image, gpu_report(image.id))
    keep_report(gpu_report(image.manifest.config.digest, verdict="failed"), tmp_path)
    with pytest.raises(EnvbuildError, match="failed on NVIDIA A100"):
        move_tags([image], ["stable"], Policy(allow_unverified=True), tmp_path)
    assert image.repository.manifest("stable") is None


def test_a_pass_that_is_not_attached_does_not_count(image, tmp_path):
    keep_report(gpu_report(image.id), tmp_path)
    with pytest.raises(EnvbuildError, match="not been validated"):
        move_tags([image], ["stable"], Policy(), tmp_path)


def test_another_images_report_cannot_be_attached(image):
    with pytest.raises(InputError, match="which is not"):
        attach_report(image, gpu_report("sha256:" + "0" * 64))
    assert attached_reports(image) == []


@pytest.mark.parametrize("tag", [IMMUTABLE, "sha256-" + "0" * 64, "not a tag"])
def test_some_tags_can_never_be_moved(image, tag):
    with pytest.raises(InputError):
        require_movable([tag], image.repository)


@pytest.mark.parametrize(
    ("tag", "candidate", "moved"),
    [("", False, ["readable"]), ("", True, []), ("x", True, ["x"]), (IMMUTABLE, False, ["readable"])],
)
def test_which_tags_a_push_moves(tag, candidate, moved):
    assert tags_to_move(Identity.of(LABELS), Reference("a", tag), Policy(candidate=candidate)) == moved


def test_the_sbom_lists_the_lock_and_what_the_probe_found_besides(golden, image):
    facts = Facts.of({"system": "ubuntu", "apt": {"git": "1"}, "packages": {"torch": "2.4.1", "by-run": "3"}})
    sbom = json.loads(make_sbom(image.reference, read_lock(golden().lock_path), facts))
    urls = [component["purl"] for component in sbom["components"]]
    assert {"pkg:deb/ubuntu/git@1", "pkg:pypi/by-run@3"} <= set(urls)
    assert sum(url.startswith("pkg:pypi/torch@") for url in urls) == 1
