"""The files that envbuild ships as data: the templates, the probe and the payload."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2

_PACKAGE = Path(__file__).parent.parent
PROBE = _PACKAGE / "probe"
PAYLOAD = _PACKAGE / "payload"
_TEMPLATE_FOLDERS = [_PACKAGE / "templates", _PACKAGE.parent / "templates"]  # installed, and in a checkout


def probe_files() -> dict[str, bytes]:
    """The probe's sources, by their paths in an image's /opt/envbuild."""
    sources = [path for path in sorted(PROBE.rglob("*")) if path.suffix in (".py", ".sh")]
    return {f"probe/{path.relative_to(PROBE)}": path.read_bytes() for path in sources}


def load_template(name: str, filters: Mapping[str, Callable[..., Any]]) -> "jinja2.Template":
    """A template with these filters, and with `sh`, which quotes a word for the shell."""
    import jinja2  # slow to import, and `check` needs no template

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_FOLDERS),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(filters, sh=shlex.quote)
    return environment.get_template(name)
