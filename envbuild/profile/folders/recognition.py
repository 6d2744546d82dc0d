"""Files that nobody means to put in an image: secrets, virtual environments, and envbuild's own outputs."""

import os
import re
from pathlib import Path

from envbuild.common import limits
from envbuild.common.urls import credentials_in
from envbuild.settings import SETTINGS_FILE

CONTEXT_MARK = ".envbuild-context"
_HEAD_BYTES = 4096
_FOLDERS_SEARCHED_FOR_CODE = 50

_SECRET_PATH = re.compile(
    r"""/(
        \.env (\. (?!(.*\.)?(example|sample|template|dist|defaults)$) [^/]+)? | \.envrc | [._]netrc | \.git-credentials
        | \.pypirc | \.npmrc | \.pgpass | \.s3cfg | \.boto | \.vault-token | id_(rsa|dsa|ecdsa|ed25519)(_sk)?
        | \.ssh | \.aws | \.azure | \.gnupg | \.kube | \.kaggle | kaggle\.json | \.docker/config\.json
        | \.config/(gcloud|gh|rclone) | \.?huggingface/(token|stored_tokens) | \.dvc/config\.local
        | \.streamlit/secrets\.toml
    )$""",
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(
    rb'^-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----\r?$|"private_key": ?"-----BEGIN|\APuTTY-User-Key-File', re.MULTILINE
)
_SOURCE_SUFFIXES = (".py", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp")
# Files that say where packages come from, and so may hold an index's login.
_INDEX_FILES = re.compile(
    r"pip\.(conf|ini)|\.?condarc|Pipfile(\.lock)?|(uv|poetry|pdm|pixi|pyproject)\.(toml|lock)|setup\.cfg"
    r"|Dockerfile.*|.*\.[Dd]ockerfile"
)
_REQUIREMENT_WITH_URL = re.compile(r"^ {0,8}(-|git\+|http\S+\.(whl|gz|zip)|[\w.\[\],-]{1,200} ?@ ?)", re.MULTILINE)
_PROFILE_KEY = re.compile(
    r"^\W?(torch|extends|indexes|find.links|packages|extensions|env|run|dependencies|channels)\W? ?:",
    re.MULTILINE | re.IGNORECASE,
)

_OUTPUT_NAME = re.compile(
    r"envbuild-jobs|\.envbuild-validate-\w+|\..+\.[0-9a-f]{8}\.tmp|.+\.sif(\.json)?|" + re.escape(SETTINGS_FILE)
)
_JOB_LOG = re.compile(r".+-\d+(_\d+)?\.out")
# How each kind of file that envbuild writes begins.
_OUTPUT_HEADS = {
    "lock": rb'\{\s*"format": \d+,\s*"inputs":|\{\s*"architectures": \[[^]]*\],\s*"base":',  # or with sorted keys
    "report": rb'\{\s*"format": \d+,\s*"name": ".*",\s*"(image|verdict)":',
    "--json": rb'\[\s*\{\s*"name": ".*",\s*"(image|image_id)":',
    "bundle": rb"(\./\./@PaxHeader\0(?s:.{1009}))?bundle\.json\0",
    "JUnit": rb'<testsuites><testsuite tests="\d+" failures="\d+" skipped="\d+" name=',
    "dotenv": rb"IMAGE=\S+\r?\nIMAGE_TAG=\S+\r?\nIMAGE_PASSED_ON=",
    "job script": rb"#!/bin/bash.*\n(#SBATCH .*\n)+# Written by `envbuild job`",
    "pipeline": rb"# Written by `envbuild ci gitlab`",
    "pylock": rb"# Written by `envbuild export pylock`",
    "devcontainer": rb'\{\s*"name": ".* \(envbuild\)",\s*"image":',
    "requirements": rb"# For Python [\d.]+ on Linux (x86-64|aarch64), with glibc",
}
_OUTPUT_HEAD = re.compile(b"|".join(b"(?:" + head + b")" for head in _OUTPUT_HEADS.values()))


def head_of(path: Path, size: int = _HEAD_BYTES) -> bytes:
    """The first bytes of a file. Empty for anything but a file that can be read."""
    if not os.path.isfile(path):
        return b""
    try:
        with path.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""


def is_secret(path: Path, head: bytes) -> bool:
    """Whether the path has a secret's name, or its first bytes hold a private key."""
    if _SECRET_PATH.search(path.as_posix()):
        return True
    is_text_about_keys = path.suffix in (*_SOURCE_SUFFIXES, ".md", ".rst")
    return not is_text_about_keys and _PRIVATE_KEY.search(head) is not None


def is_in_secret_folder(path: Path) -> bool:
    """Whether the path, or a folder above it, has a secret's name."""
    return any(_SECRET_PATH.search(place.as_posix()) for place in (path, *path.parents))


def holds_index_login(path: Path) -> bool:
    """Whether this is a requirements file, a profile or the like, with a password or a token in a URL."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    is_index_file = _INDEX_FILES.fullmatch(path.name) is not None
    if not (is_yaml or is_index_file or path.suffix.lower() in (".txt", ".in", ".pip")):
        return False
    text = head_of(path, limits.TEXT_FILE_BYTES).replace(b"\0", b"").decode("ascii", "ignore")  # UTF-16 too
    lines = [line for line in text.splitlines() if "http" in line and credentials_in(line)]
    if not lines:
        return False
    if is_index_file:
        return True
    if is_yaml:
        return _PROFILE_KEY.search(text) is not None
    return "requirements" in path.name or any(_REQUIREMENT_WITH_URL.match(line.lstrip("# ")) for line in lines)


def is_virtual_environment(folder: Path) -> bool:
    return folder.name == ".venv" or any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def is_own_output(path: Path, head: bytes) -> bool:
    """Whether envbuild wrote this, or reads its settings from it."""
    if _OUTPUT_NAME.fullmatch(path.name) or _OUTPUT_HEAD.match(head):
        return True
    if _JOB_LOG.fullmatch(path.name):
        return os.path.isdir(path.with_name("envbuild-jobs"))
    if path.name.endswith(".cdx.json"):  # `inspect --extract` writes it beside a lock
        return os.path.exists(path.with_name(path.name.removesuffix(".cdx.json") + ".lock"))
    return not head and os.path.exists(path / CONTEXT_MARK)


def holds_code(folder: Path) -> bool:
    """Whether a folder is source code rather than data, judged by the first entries of its top levels."""
    for count, (_, _, names) in enumerate(os.walk(folder)):
        if any(name.endswith(_SOURCE_SUFFIXES) for name in names):
            return True
        if count >= _FOLDERS_SEARCHED_FOR_CODE:
            break
    return False
