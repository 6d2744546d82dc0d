"""The quoting that keeps a user's text from becoming Dockerfile syntax."""

import json
import re
from collections.abc import Sequence


def quoted(value: str) -> str:
    """Quote a value for ENV, ARG or LABEL. None of them can hold a line break."""
    return '"' + re.sub(r'([\\"$])', r"\\\1", re.sub(r"[\r\n]", " ", value)) + '"'


def literal_path(path: str) -> str:
    """Escape a path for COPY, which expands variables and strips quotes even in its JSON form."""
    return re.sub(r"""([\\"'$])""", r"\\\1", path)


def exec_form(words: Sequence[str]) -> str:
    """The JSON form of RUN, COPY and CMD. An escaped < cannot be taken for the start of a heredoc."""
    return json.dumps(words, ensure_ascii=False).replace("<<", "\\u003c\\u003c")
