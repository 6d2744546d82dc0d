"""Small facts that the store remembers, each under a key. A record that is damaged reads as a missing one."""

import json
from pathlib import Path
from typing import Any

from envbuild.common.files import renaming_onto, sha256_of_text
from envbuild.store.claims import Claims, mark_used
from envbuild.store.privacy import PRIVATE, file_mode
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
        self._claims = Claims(cache_dir)

    def _path(self, key: str) -> Path:
        return self._claims.entry(FOLDER, sha256_of_text(key))

    def read(self, key: str) -> Any:
        """The value, or None."""
        path = self._path(key)
        body = read_body(path)
        if body is None:
            return None
        mark_used(path)
        return json.loads(body)

    def write(self, key: str, value: Any, *, private: bool = False) -> None:
        store_folder(self.cache_dir, FOLDER)
        path, body = self._path(key), json.dumps(value)
        with renaming_onto(path, durable=False) as pending:
            pending.touch(PRIVATE)
            pending.write_text(f"{_checksum(path.name, body)}\n{body}", "ascii")
            pending.chmod(file_mode(self.cache_dir, private=private))
