"""`ci gitlab`: a pipeline that builds candidates without a GPU, validates them on one, and promotes what passed."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.catalog import load_catalog
from envbuild.catalog.gpus import Gpu, find_gpu
from envbuild.common.errors import InputError
from envbuild.common.files import relative
from envbuild.common.progress import Progress
from envbuild.common.urls import credentials_in, encode_login
from envbuild.operations.check import check
from envbuild.operations.collisions import refuse_shared_tags
from envbuild.plan.advice import accepted_plan
from envbuild.plan.model import Plan
from envbuild.probe.architectures import kernels_for
from envbuild.profile.model import Profile, image_name
from envbuild.profile.writer import to_yaml
from envbuild.settings import Settings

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
    "before_script": [
        "apt-get update -qq && apt-get install -y -qq --no-install-recommends docker-cli docker-buildx",
        _INSTALL,
    ],
}
MARK = "# Written by `envbuild ci gitlab`."
_HEADER = f"""\
{MARK} Run it again when profiles are added or removed.
# The validate jobs need a shell runner, or the host's Docker socket, on a GPU host: docker:dind has no GPUs.
"""
_SCHEDULED = '$CI_PIPELINE_SOURCE == "schedule"'


@dataclass(frozen=True)
class Runner:
    tag: str
    gpu: Gpu | None = None


def parse_runner(text: str, settings: Settings) -> Runner:
    tag, _, name = text.partition("=")
    gpu = find_gpu(name, load_catalog(settings.catalog_dir)) if name else None
    if not re.fullmatch(r"[\w.-]+", tag) or not isinstance(gpu, Gpu | None):
        raise InputError(f"{text!r} is not a runner's tag and GPU", "write TAG=GPU, as gpu-a100=A100 or big=sm_90")
    return Runner(tag, gpu)


def _runners_for(plan: Plan, runners: Sequence[Runner]) -> list[Runner]:
    """One for each target that has one; else the first whose GPU the build has kernels for."""
    targets = {gpu.capability for gpu in plan.targets}
    matching = {
        runner.gpu.capability: runner for runner in reversed(runners) if runner.gpu and runner.gpu.capability in targets
    }
    own = plan.build.architectures
    able = [
        runner
        for runner in runners
        if not runner.gpu or not own or kernels_for(own, runner.gpu.capability, plan.build.cuda)
    ]
    if not matching and not able:
        raise InputError(
            f"no runner has a GPU for {plan.profile.name}, whose kernels are for {' '.join(own)}",
            "add one with --runner",
        )
    return list(reversed(matching.values())) or able[:1]


def pipeline(
    paths: Sequence[str],
    profiles: Sequence[Profile],
    runners: Sequence[Runner],
    dind: bool,
    source: str,
    settings: Settings,
    progress: Progress,
) -> str:
    if credentials_in(encode_login(source)):
        raise InputError(
            "--install holds a login, which would be committed with the pipeline",
            "write it as a variable, such as gitlab-ci-token:${CI_JOB_TOKEN}@, or set ENVBUILD_SOURCE in the project's "
            "CI variables",
        )
    everything = shlex.join(relative(path, Path.cwd()) for path in paths)
    common = {
        "image": "python:3.13-trixie",
        "before_script": [_INSTALL],
        "rules": [{"if": _SCHEDULED, "when": "never"}, {"when": "on_success"}],
    }
    jobs: dict[str, Any] = {
        "stages": ["check", "build", "validate", "promote"],
        **({"variables": {"ENVBUILD_SOURCE": source}} if source else {}),
        ".envbuild": common,
        ".envbuild-engine": {"extends": ".envbuild", **(_DIND if dind else {})},
        "check": {"extends": ".envbuild", "stage": "check", "script": [f"envbuild check {everything}"]},
        "relock": {
            "extends": ".envbuild-engine",
            "stage": "check",
            "rules": [{"if": _SCHEDULED}],
            "script": [f"envbuild lock --upgrade --dry-run {everything}"],
        },
    }
    sharing = Counter(profile.image for profile in profiles if profile.image)
    for profile in profiles:
        plan, name = accepted_plan(check(profile, settings), progress), image_name(profile.name)
        if f"build:{name}" in jobs:
            raise InputError(
                f"two profiles would both be called {name}", "give each a `name` of its own", profile.place("name")
            )
        jobs[f"build:{name}"] = _build_job(profile, name)
        validations = {
            f"validate:{name}:{runner.tag}": _validate_job(name, runner) for runner in _runners_for(plan, runners)
        }
        stable = f"stable-{name}" if sharing[profile.image] > 1 else "stable"
        jobs |= validations | {f"promote:{name}": _promote_job(name, stable, list(validations))}
    refuse_shared_tags(profiles, None, settings)
    return _HEADER + "".join("\n" + to_yaml({key: value}) for key, value in jobs.items())


def _artifacts(**reports: str) -> dict[str, Any]:
    return {"when": "always", "reports": {"junit": "reports/junit.xml", **reports}}


def _build_job(profile: Profile, name: str) -> dict[str, Any]:
    words = [
        "envbuild",
        "build",
        relative(profile.path, Path.cwd()),
        "--name",
        profile.name,
        *["--locked"] * profile.lock_path.exists(),
    ]
    words += [
        "--no-gpu",
        "--push",
        "--candidate",
        "--skip-published",
        "--junit",
        "reports/junit.xml",
        "--dotenv",
        "reports/image.env",
    ]
    return {
        "extends": ".envbuild-engine",
        "stage": "build",
        "needs": ["check"],
        "script": [shlex.join(words) + ("" if profile.image else f' --to "$CI_REGISTRY_IMAGE/{name}"')],
        "artifacts": _artifacts(dotenv="reports/image.env"),
    }


def _validate_job(name: str, runner: Runner) -> dict[str, Any]:
    passed = (
        f'echo ",$IMAGE_PASSED_ON," | grep -qF ,{runner.gpu.capability},' if runner.gpu else '[ -n "$IMAGE_PASSED_ON" ]'
    )
    validate = 'envbuild validate "$IMAGE" --attach --junit reports/junit.xml'
    return {
        "extends": ".envbuild",
        "stage": "validate",
        "tags": [runner.tag],
        "needs": [f"build:{name}"],
        "script": [f'if {passed}; then echo "$IMAGE has passed already"; else {validate}; fi'],
        "artifacts": _artifacts(),
    }


def _promote_job(name: str, stable: str, validations: list[str]) -> dict[str, Any]:
    return {
        "extends": ".envbuild",
        "stage": "promote",
        "needs": [f"build:{name}", *validations],
        "resource_group": f"promote-{name}",
        "rules": [{"if": _SCHEDULED, "when": "never"}, {"if": "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"}],
        "script": [f'envbuild promote "$IMAGE" --tag {stable} --tag "$IMAGE_TAG"'],
    }
