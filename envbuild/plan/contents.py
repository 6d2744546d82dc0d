"""Mistakes in what a profile adds to torch: packages, variables and files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from envbuild.catalog import COMPANIONS, Build
from envbuild.common.files import display_path
from envbuild.common.layout import ENV_BIN
from envbuild.common.masking import remember
from envbuild.common.urls import credentials_in, is_torch_index, is_url
from envbuild.common.versions import numbers
from envbuild.plan.model import Finding, Plan, undeclared_constraints
from envbuild.profile.model import Profile, Requirement

# From these releases on, one version of the companion serves every later torch.
_INDEPENDENT_FROM = {"torchvision": "0.29.1", "torchaudio": "2.11.0"}
# A value, and no variable or path, after a name or an option that says it is secret.
_TYPED_SECRET = re.compile(
    r"""(?: (?:TOKEN|PASSWORD|PASSWD|SECRET|API_KEY|ACCESS_KEY|SECRET_KEY)= | --(?:token|password)[= ]
          | (?i:Authorization):\ (?:Bearer|Basic|token)\  | (?i:PRIVATE-TOKEN):[ ]
          | \bcurl\b[^\n|;]{0,200}\ (?:-u|--user)\ [\w.@-]+: )
        ["']? ([^\s"'$/][^\s"']{5,})""",
    re.VERBOSE,
)
_PER_JOB_VARIABLES = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "NCCL_DEBUG")


def admits(specifier: str, version: str) -> bool:
    if not specifier:
        return True
    from packaging.specifiers import SpecifierSet

    return SpecifierSet(specifier).contains(version, prereleases=True)


def _named_versions(specifier: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)*", specifier.partition("+")[0])


def pins_against(profile: Profile, build: Build) -> Iterator[tuple[Requirement, str]]:
    """Each requirement that rules this build out, with one that would not."""
    for requirement in (*profile.packages, *profile.constraints):
        name, specifier = requirement.name, requirement.specifier
        if not specifier or requirement.marker:  # markers are left to the resolver
            continue
        if name == "torch" or name in COMPANIONS:
            version, free = build.version_of(name), _INDEPENDENT_FROM.get(name)
            spellings = [f"{version}+{build.variant}", *([f"{version}.0"] if version.count(".") == 1 else [])]
            if not version or any(admits(specifier, spelling) for spelling in spellings):
                continue
            if (
                free
                and "+" not in specifier
                and min(map(numbers, [version, *_named_versions(specifier)])) >= numbers(free)
            ):
                continue
            yield requirement, f"{name}=={version}"
        elif name == "numpy" and "numpy<2" in undeclared_constraints(build.torch):
            samples = ("1.0", "1.26.4", *_named_versions(specifier), *(f"{v}.1" for v in _named_versions(specifier)))
            if not any(admits(specifier, sample) for sample in samples if numbers(sample) < (2,)):
                yield requirement, "numpy<2"


def content_findings(plan: Plan) -> Iterator[Finding]:
    yield from _packages(plan)
    yield from _environment(plan.profile)
    yield from _logins(plan.profile)
    yield from _files(plan.profile)


def _packages(plan: Plan) -> Iterator[Finding]:
    profile = plan.profile
    for requirement, wanted in pins_against(profile, plan.build):
        if plan.build.known or requirement.name != "torch":
            message = (
                f"`{requirement.name}{requirement.specifier}` does not go with torch {plan.build}, which needs {wanted}"
            )
            yield Finding("error", "package-mismatch", message, f"write `{wanted}`", requirement.place)
    for requirement in (*profile.packages, *profile.extensions):
        if requirement.name == "torch" and (requirement.location or requirement in profile.extensions):
            message = "torch comes from the `torch` and `cuda` keys, not from a URL, a path or `extensions`"
            yield Finding("error", "second-torch", message, "remove this entry", requirement.place)
    for key in ("indexes", "find_links"):
        if any(map(is_torch_index, getattr(profile, key))):
            message = (
                "the torch index is ignored as a source of `packages`; envbuild takes only the torch family from it"
            )
            yield Finding("warning", "torch-index", message, "remove it from the list", profile.place(key))
    if profile.extensions and not (plan.build.architectures or profile.gpus or "TORCH_CUDA_ARCH_LIST" in profile.env):
        message = "the architectures to compile `extensions` for are unknown"
        yield Finding(
            "error", "extension-targets", message, "name the GPUs under `targets`", profile.place("extensions")
        )
    for option in profile.ignored_options:
        fix = "name that host's CA in `ca_bundle`" if "--trusted-host" in option else "remove it, and pin what you need"
        yield Finding("warning", "ignored-option", f"{option} has no effect here", fix)
    if profile.flavor.startswith("cudnn") and not profile.base:
        message = "this flavor adds a second cuDNN, which torch does not use and may clash with"
        yield Finding(
            "warning", "second-cudnn", message, "use it only if other software needs it", profile.place("flavor")
        )


def _environment(profile: Profile) -> Iterator[Finding]:
    place = profile.place("env")
    for name, value in profile.env.items():
        if name == "PATH" and not {ENV_BIN, "/usr/bin"} <= set(value.split(":")):
            fix = f"spell out the whole PATH, as YOUR_FOLDER:{ENV_BIN}:/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
            yield Finding("error", "path", "this PATH would hide Python, since $PATH is not expanded", fix, place)
        elif name == "PATH" and (before := _python_folders_before_ours(value)):
            message = f"a `python` in {before[0]} would come before the image's own, and fail validation"
            yield Finding("warning", "path", message, f"put {ENV_BIN} before it", place)
        elif re.search(r"\$\{?(PATH|HOME|\w+_(PATH|HOME)|PYTHONPATH)\b", value):
            message = f"{name} is taken literally: variables in it are not expanded"
            yield Finding("warning", "literal-variable", message, "spell out the whole value", place)
        if name in _PER_JOB_VARIABLES:
            message = f"{name} in an image overrides the scheduler's value under Apptainer"
            yield Finding("warning", "per-job-variable", message, "set it when the job starts instead", place)


def _python_folders_before_ours(path: str) -> list[str]:
    folders = path.split(":")
    usual = ("/bin", "/usr/bin", "/usr/local/bin")
    return [
        folder for folder in folders[: folders.index(ENV_BIN)] if folder in usual or re.search("conda|venv", folder)
    ]


def _logins(profile: Profile) -> Iterator[Finding]:
    """`env` and `run` are in the image's history and in its published profile, for all who may pull it."""
    texts = [("env", name, f"{name}={value}") for name, value in profile.env.items()]
    texts += [("run", f"step {number}", step) for number, step in enumerate(profile.run, 1)]
    for key, what, text in texts:
        secrets = [*credentials_in(text), *(found[1] for found in _TYPED_SECRET.finditer(text))]
        for secret in secrets:
            remember(secret)
        if secrets:
            message = f"{what} under `{key}` holds a login or a secret, which anyone who can pull the image can read"
            fix = "name private indexes under `indexes`, and pass secrets when the image runs (`envbuild run -e NAME`)"
            yield Finding("warning", "secret-in-image", message, fix, profile.place(key))


def _files(profile: Profile) -> Iterator[Finding]:
    requirements = (*profile.packages, *profile.extensions, *profile.build_packages)
    named = [
        *((source, profile.place("copy")) for source, _ in profile.copy),
        *((script, profile.place("checks")) for script in profile.checks),
        *((Path(place), profile.place("find_links")) for place in profile.find_links if not is_url(place)),
        *((Path(r.location), r.place) for r in requirements if r.location and not is_url(r.location)),
    ]
    for path, place in named:
        if os.path.islink(path) and not os.path.exists(path):
            message = f"{display_path(path)} is a link that leads nowhere, or round in a loop"
            yield Finding("error", "missing-file", message, "repair the link", place)
        elif not os.path.exists(path):
            fix = "correct the path; it is relative to the file that names it"
            yield Finding("error", "missing-file", f"{display_path(path)} does not exist", fix, place)
        elif not path.is_file() and not path.is_dir():
            message = f"{display_path(path)} is a FIFO, a socket or a device"
            yield Finding("error", "missing-file", message, "name a file or a folder", place)
        elif path in profile.checks and not path.is_file():
            yield Finding("error", "missing-file", f"{display_path(path)} is not a file", "name a Python script", place)
