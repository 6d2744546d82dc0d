"""`ci gitlab`: a pipeline that builds candidates without a GPU, validates them on one, and promotes what passed."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.catalog import Catalog
from envbuild.catalog.gpus import Gpu, find_gpu
from envbuild.common.errors import InputError
from envbuild.common.files import relative
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.urls import credentials_in, encode_login
from envbuild.oci.reference import DOCKER_HUB, Reference
from envbuild.operations.check import check_profile
from envbuild.operations.collisions import refuse_shared_tags
from envbuild.operations.direct import can_go_direct
from envbuild.plan.advice import accepted_plan
from envbuild.plan.model import Plan
from envbuild.probe.architectures import kernels_for
from envbuild.profile.family import load_profiles
from envbuild.profile.model import Profile, image_name
from envbuild.profile.writer import to_yaml
from envbuild.session.context import Context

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


@dataclass(frozen=True)
class PipelineRequest:
    """`runners` are TAG or TAG=GPU. `install` is what jobs pip-install to get envbuild.

    `engine` is auto, dind or runner. `needs` are the project's own jobs that promotion waits for. With a `public_key`,
    the default branch signs, and promotes only what it signed.
    """

    paths: Sequence[str]
    runners: Sequence[str]
    engine: str = "auto"
    install: str = ""
    build_tags: Sequence[str] = ()
    needs: Sequence[str] = ()
    public_key: str = ""


@dataclass(frozen=True)
class Runner:
    tag: str
    gpu: Gpu | None = None


def pipeline(context: Context, request: PipelineRequest) -> str:
    """The pipeline as YAML."""
    if credentials_in(encode_login(request.install)):
        raise InputError(
            "--install holds a login, which would be committed with the pipeline",
            "write it as a variable, such as gitlab-ci-token:${CI_JOB_TOKEN}@, or set ENVBUILD_SOURCE in the project's "
            "CI variables",
        )
    runners = [_parse_runner(typed, context.catalog) for typed in request.runners]
    profiles = load_profiles(*request.paths)
    jobs = _shared_jobs(request)
    remarks = ""
    # The platforms of one image share its repository and its tags.
    families = {(profile.image, profile.family or profile.name) for profile in profiles}
    images_by_repository = Counter(image for image, _ in families if image)
    for profile in profiles:
        plan = accepted_plan(check_profile(context, profile), context.progress)
        name = image_name(profile.name)
        if f"build:{name}" in jobs:
            message = f"two profiles would both be called {name}"
            raise InputError(message, "give each a `name` of its own", profile.place("name"))
        family = _family_name(profile)
        chosen = _runners_for(plan, runners, context.catalog)
        validations = {f"validate:{name}:{runner.tag}": _validate_job(profile, runner, request) for runner in chosen}
        stable = f"stable-{family}" if images_by_repository[profile.image] > 1 else "stable"
        is_direct = request.engine == "auto" and can_go_direct(context, profile)
        jobs[f"build:{name}"] = _build_job(profile, request, is_direct=is_direct)
        jobs |= validations
        jobs[f"promote:{name}"] = _promote_job(profile, stable, list(validations), request)
        covered = {runner.gpu.capability for runner in chosen if runner.gpu}
        if not_run := [gpu.name for gpu in plan.targets if gpu.capability not in covered]:
            problem = f"{profile.name} is promoted without having run on {', '.join(not_run)}, which no runner has"
            context.progress.warn(f"{problem}\n  fix: name a runner for each, as --runner TAG=GPU")
            remarks += f"# {problem}.\n"
    refuse_shared_tags(context, profiles)
    return _HEADER + remarks + "".join("\n" + to_yaml({key: value}) for key, value in jobs.items())


def _parse_runner(typed: str, catalog: Catalog) -> Runner:
    tag, _, name = typed.partition("=")
    gpu = find_gpu(name, catalog) if name else None
    if not re.fullmatch(r"[\w.-]+", tag) or not isinstance(gpu, Gpu | None):
        raise InputError(f"{typed!r} is not a runner's tag and GPU", "write TAG=GPU, as gpu-a100=A100 or big=sm_90")
    return Runner(tag, gpu)


def _is_of_platform(runner: Runner, plan: Plan, catalog: Catalog) -> bool:
    """A runner is taken for x86-64 unless its GPU says otherwise, or is one that an arm64 profile names."""
    is_arm = runner.gpu is not None and runner.gpu.name in catalog.arm_only
    if plan.platform == LINUX_AMD64:
        return not is_arm
    return is_arm or (not plan.profile.family and (runner.gpu is None or runner.gpu in plan.targets))


def _runners_for(plan: Plan, every_runner: Sequence[Runner], catalog: Catalog) -> list[Runner]:
    """The first runner of each target that has one. Failing that, the first whose GPU the build has kernels for."""
    runners = [runner for runner in every_runner if _is_of_platform(runner, plan, catalog)]
    targets = {gpu.capability for gpu in plan.targets}
    by_capability: dict[str, Runner] = {}
    for runner in runners:
        if runner.gpu and runner.gpu.capability in targets:
            by_capability.setdefault(runner.gpu.capability, runner)
    if by_capability:
        return list(by_capability.values())
    architectures = plan.build.architectures
    for runner in runners:
        if not runner.gpu or not architectures or kernels_for(architectures, runner.gpu.capability, plan.build.cuda):
            return [runner]
    kernels = " ".join(architectures)
    message = f"no runner has a GPU for {plan.profile.name} ({plan.platform}), whose kernels are for {kernels}"
    raise InputError(message, "add a runner with --runner")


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


def _build_job(profile: Profile, request: PipelineRequest, *, is_direct: bool) -> dict[str, Any]:
    """The direct builder needs no privileges. Its image is first validated by the job that has a GPU."""
    command = shlex.join(["envbuild", "build", relative(profile.path, Path.cwd()), "--name", profile.name])
    if profile.lock_path.exists():
        command += " --locked"
    family = _family_name(profile)
    command += " --builder direct --no-validate" if is_direct else " --no-gpu"
    command += " --push --candidate --skip-published --junit reports/junit.xml --dotenv reports/image.env"
    command += f' --to "{profile.image or "$CI_REGISTRY_IMAGE/" + family}$review" ${{sign:+"$sign"}}'
    job = {
        "extends": ".envbuild" if is_direct else ".envbuild-engine",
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
        "resource_group": f"promote-{_family_name(profile)}",
        "rules": [{"if": _SCHEDULED, "when": "never"}, {"if": _ON_DEFAULT_BRANCH}],
        "script": [command],
    }


def _family_name(profile: Profile) -> str:
    return image_name(profile.family or profile.name)
