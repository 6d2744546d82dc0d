from dataclasses import replace

import pytest

from envbuild import EnvbuildError, HostError
from envbuild.apptainer.record import SifRecord
from envbuild.common import documents
from envbuild.common.errors import describe
from envbuild.common.progress import Progress
from envbuild.operations.job import JobRequest, new_job
from envbuild.publish.evidence import attach_report
from envbuild.session.context import Context
from envbuild.session.failures import failure_of_image
from envbuild.session.targets import SifFile
from envbuild.validation.failures import with_retests
from envbuild.validation.kept import keep_report
from tests.rig.nvidia import gpu_report
from tests.unit.memory_registry import memory_repository, put_image


class Warnings(Progress):
    def __init__(self):
        self.texts = []

    def warn(self, message, fix="", place=""):
        self.texts.append(describe(message, fix, place))


@pytest.fixture
def job(write):
    """Asks for a job in a SIF with this record, and returns the warnings."""

    def job(record, **flags):
        write("a.sif.json", documents.dump(record))
        context = Context(progress=Warnings())
        assert new_job(context, SifFile(write("a.sif")), ("true",), JobRequest(**flags)).text
        return "".join(context.progress.texts)

    return job


@pytest.fixture
def published(monkeypatch):
    repository = memory_repository()
    monkeypatch.setattr(Context, "repository", lambda self, reference: repository)
    return put_image(repository, "1")


def test_a_job_refuses_an_image_that_failed_here(job):
    keep_report(gpu_report("sha256:1", verdict="failed"), Context().cache_dir)
    with pytest.raises(EnvbuildError, match=r"(?s)failed on NVIDIA A100.*--allow-failed") as raised:
        job(SifRecord("a", "0", "sha256:1"))
    assert raised.value.status == 1


def test_a_job_takes_an_image_that_had_failed_at_its_export_only_on_request(job):
    record = SifRecord("a", "0", failure="failed on L4")
    with pytest.raises(EnvbuildError, match="a failed on L4"):
        job(record)
    assert "a failed on L4" in job(record, allow_failed=True)


def test_a_sif_follows_the_reports_that_its_image_gets_after_the_export(job, published):
    record = SifRecord("a", "0", published.id, published_at=(str(published.reference),))
    assert job(record) == ""
    failed = gpu_report(published.id, verdict="failed")
    attach_report(published, failed)
    with pytest.raises(EnvbuildError, match="failed on NVIDIA A100"):
        job(record)
    attach_report(published, with_retests(gpu_report(published.id), [failed]))
    assert job(replace(record, failure="failed on NVIDIA A100")) == ""


def test_an_image_that_is_not_published_yet_draws_no_warning(job, published):
    assert job(SifRecord("a", "0", published_at=(f"{published.reference.repository}@sha256:{'0' * 64}",))) == ""


def test_reports_that_cannot_be_read_are_not_taken_for_none(job, published, monkeypatch):
    def unreadable(digest):
        raise HostError("the list cannot be read")

    monkeypatch.setattr(published.repository, "referrers", unreadable)
    assert "is unknown: the list cannot be read" in job(SifRecord("a", "0", reference=str(published.reference)))
    with pytest.raises(HostError, match="cannot be read"):
        failure_of_image(Context(), published)
