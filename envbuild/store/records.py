"""Small facts that the store remembers, each under a key. A record that is damaged reads as a missing one."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from envbuild.common.files import renaming_onto, sha256_of_text
from envbuild.store.workspace import store_folder

FOLDER = "records"


def _checksum(name: str, body: str) -> str:
    return sha256_of_text(f"{name}\n{body}")


def read_body(path: Path) -> str | None:
    """What follows the checksum in a record's file, or None if the file is no whole record of this name."""
    try:
        checksum, _, body = path.read_text("ascii", "replace").partition("\n")
    except (FileNotFoundError, PermissionError):
        return None
    return body if checksum == _checksum(path.name, body) else None


class Records:
    def __init__(self, cache_dir: Path) -> None:
        self.cache_dir = cache_dir

    def _path(self, key: str) -> Path:
        return self.cache_dir / FOLDER / sha256_of_text(key)

    def read(self, key: str) -> Any:
        """The value, or None."""
        body = read_body(self._path(key))
        if body is None:
            return None
        with suppress(OSError):
            os.utime(self._path(key))  # `cache prune` goes by last use
        return json.loads(body)

    def write(self, key: str, value: Any) -> None:
        path, body = self._path(key), json.dumps(value)
        store_folder(self.cache_dir, FOLDER)
        with renaming_onto(path, durable=False) as pending:
            pending.write_text(f"{_checksum(path.name, body)}\n{body}", "ascii")
            pending.chmod(0o644)
