"""The template, and the quoting that keeps a user's text from becoming Dockerfile syntax."""

import json
import re
import shlex
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

_PACKAGE = Path(__file__).parent.parent
_TEMPLATE_FOLDERS = [_PACKAGE / "templates", _PACKAGE.parent / "templates"]  # installed, and in a checkout


def quoted(value: str) -> str:
    """For ENV and LABEL. Neither can hold a line break."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", re.sub(r"[\r\n]", " ", value)) + '"'


def literal_path(path: str) -> str:
    """COPY expands variables and strips quotes even in its JSON form."""
    return re.sub(r"""([\\"'$])""", r"\\\1", path)


def exec_form(words: list[str]) -> str:
    # An escaped < cannot be taken for the start of a heredoc.
    return json.dumps(words, ensure_ascii=False).replace("<<", "\\u003c\\u003c")


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_FOLDERS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(quoted=quoted, literal_path=literal_path, exec_form=exec_form, sh=shlex.quote)
    return environment.get_template(name)


def render_dockerfile(values: dict[str, Any]) -> str:
    return re.sub(r"\n{3,}", "\n\n", template("Dockerfile.j2").render(values))
