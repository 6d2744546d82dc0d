"""Writes a pipeline for GitLab."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envbuild.ci.pipeline import PipelineImage, PipelineRequest, Runner, family_name
from envbuild.common.files import relative
from envbuild.oci.reference import DOCKER_HUB, Reference
from envbuild.profile.model import Profile, image_name
from envbuild.profile.writer import to_yaml

_INSTALL = (
    "command -v envbuild || { python3 -m venv /tmp/envbuild-$CI_JOB_ID && PATH=/tmp/envbuild-$CI_JOB_ID/bin:$PATH && "
    'pip install "${ENVBUILD_SOURCE:?set it to the git URL or the wheel of envbuild}"; }'
)
_DIND = {
    "services": [{"name": "docker:28-dind", "alias": "docker"}],
    "variables": {
        "DOCKER_HOST": "tcp://docker:2376",
        "DOCKER_TLS_CERTDIR": "/certs",
        "DOCKER_TLS_VERIFY": "1",
        "DOCKER_CERT_PATH": "/certs/client",
    },
}
_INSTALL_DOCKER = "apt-get update -qq && apt-get install -y -qq --no-install-recommends docker-cli docker-buildx"
_HEADER = """\
# Written by `envbuild ci gitlab`. Run it again when profiles are added or removed.
# The validate jobs need a shell runner, or the host's Docker socket, on a GPU host: docker:dind has no GPUs.
"""
_SCHEDULED = '$CI_PIPELINE_SOURCE == "schedule"'
_ON_DEFAULT_BRANCH = "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"
# A push to a merge request's branch would start two pipelines, which would race for one tag.
_WORKFLOW = [
    {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'},
    {"if": '$CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"', "when": "never"},
    {"when": "always"},
]
# What other branches build goes to a repository that nothing is promoted from, and is not signed.
_CHOOSE_BY_BRANCH = 'if [ "$CI_COMMIT_BRANCH" = "$CI_DEFAULT_BRANCH" ]; then {trusted}; else review={review}; fi'
_SIGN = 'sign="--sign=${ENVBUILD_SIGNING_KEY:?set it as a protected variable of the type File}"'
_INSTALL_COSIGN = "command -v cosign || { apt-get update -qq && apt-get install -y -qq cosign; }"


def gitlab_yaml(images: Sequence[PipelineImage], request: PipelineRequest) -> str:
    jobs = _shared_jobs(request)
    for image in images:
        profile, name = image.profile, image_name(image.profile.name)
        validations = {
            f"validate:{name}:{runner.tag}": _validate_job(profile, runner, request) for runner in image.runners
        }
        jobs[f"build:{name}"] = _build_job(profile, request, needs_engine=image.needs_engine)
        jobs |= validations
        jobs[f"promote:{name}"] = _promote_job(profile, image.stable_tag, list(validations), request)
    remarks = "".join(f"# {image.gap}.\n" for image in images if image.gap)
    return _HEADER + remarks + "".join("\n" + to_yaml({key: value}) for key, value in jobs.items())


def _shared_jobs(request: PipelineRequest) -> dict[str, Any]:
    """The stages, the templates, and the jobs that cover all profiles."""
    everything = shlex.join(relative(path, Path.cwd()) for path in request.paths)
    jobs: dict[str, Any] = {"workflow": {"rules": _WORKFLOW}, "stages": ["check", "build", "validate", "promote"]}
    setup = [_INSTALL, _INSTALL_COSIGN] if request.public_key else [_INSTALL]
    if request.install:
        jobs["variables"] = {"ENVBUILD_SOURCE": request.install}
    jobs[".envbuild"] = {
        "image": "python:3.13-trixie",
        "before_script": setup,
        "rules": [{"if": _SCHEDULED, "when": "never"}, {"when": "on_success"}],
    }
    jobs[".envbuild-engine"] = {"extends": ".envbuild"}
    if request.engine != "runner":
        jobs[".envbuild-engine"] |= {**_DIND, "before_script": [_INSTALL_DOCKER, *setup]}
    jobs["check"] = {"extends": ".envbuild", "stage": "check", "script": [f"envbuild check {everything}"]}
    jobs["outdated"] = {
        "extends": ".envbuild",
        "stage": "check",
        "rules": [{"if": _SCHEDULED}],
        "script": [f"envbuild outdated {everything}"],
    }
    return jobs


def _artifacts(**reports: str) -> dict[str, Any]:
    return {"when": "always", "reports": {"junit": "reports/junit.xml", **reports}}


def _by_branch(profile: Profile, request: PipelineRequest) -> str:
    """A line of shell that sets `review` and `sign`.

    A GitLab job may push only at or below its project's path. Docker Hub has no repositories below another.
    """
    is_on_docker_hub = bool(profile.image) and Reference(profile.image).registry == DOCKER_HUB
    review = "-review" if is_on_docker_hub else "/review"
    trusted = _SIGN if request.public_key else "true"
    return "review= sign=; " + _CHOOSE_BY_BRANCH.format(trusted=trusted, review=review)


def _build_job(profile: Profile, request: PipelineRequest, *, needs_engine: bool) -> dict[str, Any]:
    """The direct builder needs no privileges. Its image is first validated by the job that has a GPU."""
    command = shlex.join(["envbuild", "build", relative(profile.path, Path.cwd()), "--name", profile.name])
    if profile.lock_path.exists():
        command += " --locked"
    family = family_name(profile)
    command += " --no-gpu" if needs_engine else " --builder direct --no-validate"
    command += " --push --candidate --skip-published --junit reports/junit.xml --dotenv reports/image.env"
    command += f' --to "{profile.image or "$CI_REGISTRY_IMAGE/" + family}$review" ${{sign:+"$sign"}}'
    job = {
        "extends": ".envbuild-engine" if needs_engine else ".envbuild",
        "stage": "build",
        "needs": ["check"],
        "script": [_by_branch(profile, request), command],
        "artifacts": _artifacts(dotenv="reports/image.env"),
    }
    return {**job, "tags": list(request.build_tags)} if request.build_tags else job


def _validate_job(profile: Profile, runner: Runner, request: PipelineRequest) -> dict[str, Any]:
    if runner.gpu:
        passed = f'echo ",$ENVBUILD_PASSED_ON," | grep -qF ,{runner.gpu.capability},'
    else:
        passed = '[ -n "$ENVBUILD_PASSED_ON" ]'
    validate = 'envbuild validate "$ENVBUILD_IMAGE" --attach --junit reports/junit.xml ${sign:+"$sign"}'
    return {
        "extends": ".envbuild",
        "stage": "validate",
        "tags": [runner.tag],
        "needs": [f"build:{image_name(profile.name)}"],
        "script": [
            _by_branch(profile, request),
            f'if {passed}; then echo "it has passed already"; else {validate}; fi',
        ],
        "artifacts": _artifacts(),
    }


def _promote_job(profile: Profile, stable: str, validations: list[str], request: PipelineRequest) -> dict[str, Any]:
    """The platforms of one image take turns, since each reads the tag before it writes it."""
    name = image_name(profile.name)
    command = f'envbuild promote "$ENVBUILD_IMAGE" --tag {stable} --tag "$ENVBUILD_IMAGE_TAG"'
    command += ' --sequence "$CI_PIPELINE_IID"'
    if request.public_key:
        command += f" --verify {shlex.quote(request.public_key)}"
    if request.public_key and profile.family:
        command += ' --sign "$ENVBUILD_SIGNING_KEY"'
    return {
        "extends": ".envbuild",
        "stage": "promote",
        "needs": [f"build:{name}", *validations, *request.needs],
        "resource_group": f"promote-{family_name(profile)}",
        "rules": [{"if": _SCHEDULED, "when": "never"}, {"if": _ON_DEFAULT_BRANCH}],
        "script": [command],
    }
