"""Which format a file has. One that envbuild does not read is refused by name, and never taken for requirements."""

import re
from enum import Enum
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.importing.conda import EXPORTED

READABLE = (
    "name the project's folder, or a requirements file, environment.yml, pyproject.toml, uv.lock, poetry.lock, "
    "pdm.lock, pylock.toml, setup.py, setup.cfg, cog.yaml, pixi.toml or Dockerfile"
)


class Format(Enum):
    """Each value is the pattern of the files' names, in lower case. The first that matches counts."""

    PYPROJECT = r"pyproject\.toml"
    PIXI = r"pixi\.toml"
    LOCK = r"uv\.lock|poetry\.lock|pdm\.lock|pylock(\.[^.]+)?\.toml"
    SETUP = r"setup\.(py|cfg)"
    COG = r"cog([._-].*)?\.ya?ml"
    CONDA = r".*\.ya?ml"
    DOCKERFILE = r"(docker|container)file([._-].*)?|.*\.dockerfile"
    REQUIREMENTS = r"[^.]*|.*\.(txt|in|pip|reqs?|lock|freeze|list)|.*requirements.*"
    CONDA_LIST = "(?!)"  # only its content tells


# Each with what it is, and how to get a file that can be read.
_REFUSED_NAMES = {
    r"pipfile(\.lock)?": ("Pipenv's", "run `pipenv requirements --hash >requirements.txt`, and name that"),
    r"pixi\.lock": ("pixi's lock", "name pixi.toml"),
    r".*conda-lock\.ya?ml": ("conda-lock's", "name the environment.yml that it was made from"),
    r"meta\.yaml|recipe\.yaml": ("a conda recipe", READABLE),
    r"(docker-)?compose.*\.ya?ml": ("a Compose file", "name the Dockerfile"),
    r"cmakelists\.txt": ("CMake's", READABLE),
    r".*\.(py|sh|md|rst|json|ipynb|toml|cfg|ini|def|html|xml|csv)": ("in a format that is not read", READABLE),
}
_REFUSED_CONTENT = {
    r"^@EXPLICIT": ("conda's list of URLs", "run `conda env export >environment.yml`, and name that"),
    r"^# packages in environment|^# Name +Version +Build": ("the table of `conda list`", "run `conda env export`"),
    r"^-{3,} +-{3,}": ("the table of `pip list`", "run `pip freeze >requirements.txt`, and name that"),
    r"\A\s*[{\[]\s*[\"{\n]": ("JSON", READABLE),
    r"^\[\[?[\w.-]+\]\]? *$": ("TOML or INI", f"give it its usual name; {READABLE}"),
    r"^(dependencies|channels|build|name|version): *(\S*|\[.*)$": ("YAML", "give it the ending .yml"),
    r"^FROM +\S+( +[Aa][Ss] +\S+)? *$": ("a Dockerfile", "call it Dockerfile"),
    r"\A#!|^(pip3?|conda|apt-get) +install ": ("a script", "put its requirements in a file of their own, one a line"),
}


def format_of(path: Path) -> Format:
    name = path.name.lower()
    named = next((kind for kind in Format if re.fullmatch(kind.value, name)), None)
    if named in (None, Format.REQUIREMENTS, Format.CONDA):
        for pattern, (what, fix) in _REFUSED_NAMES.items():
            if re.fullmatch(pattern, name):
                raise InputError(f"{display_path(path)} is {what}", fix)
    if named is None:
        raise InputError(f"{display_path(path)} is in a format that is not read", READABLE)
    return _by_content(path) if named is Format.REQUIREMENTS else named


def _by_content(path: Path) -> Format:
    if not path.is_file():  # a pipe can be read only once
        return Format.REQUIREMENTS
    text = read_text(path, limit=limits.TEXT_FILE_BYTES)
    for pattern, (what, fix) in _REFUSED_CONTENT.items():
        if re.search(pattern, text, re.MULTILINE):
            raise InputError(f"{display_path(path)} is {what}, and not a requirements file", fix)
    lines = [line.strip() for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    from_conda = [line for line in lines if len(line) < limits.VALUE_CHARACTERS and EXPORTED.fullmatch(line)]
    return Format.CONDA_LIST if len(from_conda) > len(lines) / 2 else Format.REQUIREMENTS
