"""Mistakes in a profile's variables, and secrets that `env` or `run` would leave in the image."""

import re
from collections.abc import Iterator

from envbuild.common.layout import ENV_BIN
from envbuild.common.masking import remember
from envbuild.common.urls import credentials_in
from envbuild.plan.model import Finding, Level
from envbuild.profile.model import Profile

# A value, and no variable or path, after a name or an option that says it is secret.
_TYPED_SECRET = re.compile(
    r"""(?: (?:TOKEN|PASSWORD|PASSWD|SECRET|API_KEY|ACCESS_KEY|SECRET_KEY)= | --(?:token|password)[= ]
          | (?i:Authorization):\ (?:Bearer|Basic|token)\  | (?i:PRIVATE-TOKEN):[ ]
          | \bcurl\b[^\n|;]{0,200}\ (?:-u|--user)\ [\w.@-]+: )
        ["']? ([^\s"'$/][^\s"']{5,})""",
    re.VERBOSE,
)
_PER_JOB_VARIABLES = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "NCCL_DEBUG")


def variable_findings(profile: Profile) -> Iterator[Finding]:
    """Variables under `env` that would not do what their author expects."""
    place = profile.place("env")
    for name, value in profile.env.items():
        if name == "PATH" and not {ENV_BIN, "/usr/bin"} <= set(value.split(":")):
            fix = f"spell out the whole PATH, as YOUR_FOLDER:{ENV_BIN}:/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin"
            yield Finding(Level.ERROR, "path", "this PATH would hide Python, since $PATH is not expanded", fix, place)
        elif name == "PATH" and (before := _python_folders_before_ours(value)):
            message = f"a `python` in {before[0]} would come before the image's own, and fail validation"
            yield Finding(Level.WARNING, "path", message, f"put {ENV_BIN} before that folder", place)
        elif re.search(r"\$\{?(PATH|HOME|\w+_(PATH|HOME)|PYTHONPATH)\b", value):
            message = f"{name} is taken literally: variables in it are not expanded"
            yield Finding(Level.WARNING, "literal-variable", message, "spell out the whole value", place)
        if name in _PER_JOB_VARIABLES:
            message = f"{name} in an image overrides the scheduler's value under Apptainer"
            yield Finding(
                Level.WARNING, "per-job-variable", message, "set the variable when the job starts instead", place
            )


def _python_folders_before_ours(path: str) -> list[str]:
    """The folders on a PATH that come before the image's environment, and are likely to hold a `python`."""
    folders = path.split(":")
    earlier = folders[: folders.index(ENV_BIN)]
    usual = ("/bin", "/usr/bin", "/usr/local/bin")
    return [folder for folder in earlier if folder in usual or re.search("conda|venv", folder)]


def secret_findings(profile: Profile) -> Iterator[Finding]:
    """Warn of secrets that are typed into the profile. They would be in the image's history, and be published."""
    yield from _declared_secret_findings(profile)
    for name, value in profile.labels.items():
        yield from _secret_in(f"{name}={value}", profile, key="labels", entry=name)
    for key, words in {"entrypoint": profile.entrypoint, "command": profile.command}.items():
        yield from _secret_in(" ".join(words or ()), profile, key=key, entry="an argument")
    for name, value in profile.env.items():
        yield from _secret_in(f"{name}={value}", profile, key="env", entry=name)
    for number, step in enumerate(profile.run, 1):
        yield from _secret_in(step, profile, key="run", entry=f"step {number}")


def _declared_secret_findings(profile: Profile) -> Iterator[Finding]:
    place = profile.place("secrets")
    for name in profile.secrets:
        if name in profile.env:
            message = f"{name} is under `secrets`, but also under `env`, which the image keeps"
            yield Finding(Level.ERROR, "secret-in-image", message, "remove it from `env`", place)
    if profile.secrets and not profile.run:
        message = "only `run` steps read `secrets`, and there is none"
        fix = "remove `secrets`; a command gets a secret by `envbuild run -e NAME`"
        yield Finding(Level.WARNING, "unused-secret", message, fix, place)


def _secret_in(text: str, profile: Profile, *, key: str, entry: str) -> Iterator[Finding]:
    """One warning if the text holds any secret. From then on, the secret is masked in all output."""
    secrets = [*credentials_in(text), *_TYPED_SECRET.findall(text)]
    for secret in secrets:
        remember(secret)
    if secrets:
        message = f"{entry} under `{key}` holds a login or a secret, which anyone who can pull the image can read"
        fix = (
            "name private indexes under `indexes`, and what `run` steps need under `secrets`; "
            "pass other secrets when the image runs (`envbuild run -e NAME`)"
        )
        yield Finding(Level.WARNING, "secret-in-image", message, fix, profile.place(key))
