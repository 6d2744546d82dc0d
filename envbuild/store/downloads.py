"""The content-addressed store: every file is downloaded once, and verified before each use."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import human_size, renaming_onto, sha256_of, sha256_of_text
from envbuild.common.progress import Progress
from envbuild.common.urls import redact
from envbuild.store.net import Http, refused, unreachable
from envbuild.store.workspace import exclusive, store_folder

_ATTEMPTS_WITHOUT_PROGRESS = 4


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def require_space(folder: Path, needed: int, purpose: str, fix: str) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise HostError(f"{purpose} needs {human_size(needed)} in {folder}, which has {human_size(free)} free", fix)


class Store:
    def __init__(self, cache_dir: Path, http: Http, progress: Progress) -> None:
        self.cache_dir = cache_dir
        self.http = http
        self.progress = progress
        self._verified: set[str] = set()
        for folder in ("files", "partial"):
            store_folder(cache_dir, folder)

    def path(self, sha256: str) -> Path:
        return self.cache_dir / "files" / sha256

    def has(self, sha256: str) -> bool:
        """A damaged file counts as missing, and is replaced when it is fetched."""
        if sha256 in self._verified:
            return True
        path = self.path(sha256)
        if not path.is_file():
            return False
        if sha256_of(path) != sha256:
            self.progress.warn(f"{path} was damaged, and is fetched again")
            return False
        with suppress(PermissionError):
            os.utime(path)  # `cache prune` goes by last use
        self._verified.add(sha256)
        return True

    def require_space(self, needed: int) -> None:
        fix = "free some (`envbuild cache prune`), or set ENVBUILD_CACHE_DIR to a larger disk"
        require_space(self.cache_dir, needed, "the download", fix)

    def add(self, source: Path) -> str:
        sha256 = sha256_of(source)
        if not self.has(sha256):
            with renaming_onto(self.path(sha256)) as scratch:
                shutil.copyfile(source, scratch)
                scratch.chmod(0o644)
                if sha256_of(scratch) != sha256:
                    raise EnvbuildError(f"{source} changed while it was being copied", "run the command again")
        return sha256

    def size_of(self, url: str) -> int | None:
        if local := local_path(url):
            return local.stat().st_size
        with self.http.request("HEAD", url, {"Accept-Encoding": "identity"}) as response:
            return int(response.headers.get("Content-Length", 0)) or None if response.ok else None

    def download(self, url: str, sha256: str = "") -> str:
        """Return the file's hash. If one is given, any other content is refused."""
        if local := local_path(url):
            self._require_hash(url, sha256_of(local), sha256)
            return self.add(local)
        key = sha256 or self._key_of(url)
        remembered = self.cache_dir / "hashes" / key
        with exclusive(self.cache_dir, key, self.progress):
            known = sha256 or (remembered.read_text() if remembered.exists() else "")
            if known and self.has(known):
                return known
            partial = self.cache_dir / "partial" / key
            if partial.exists() and partial.stat().st_uid != os.getuid():  # only its owner could finish it
                partial.unlink()
            resumed = partial.exists()
            found = self._transfer(url, partial)
            if resumed and sha256 not in ("", found):  # the part that was kept may be the damaged one
                partial.unlink()
                found = self._transfer(url, partial)
            try:
                self._require_hash(url, found, sha256)
                partial.chmod(0o644)
                partial.replace(self.path(found))
            finally:
                partial.unlink(missing_ok=True)
            if not sha256:
                store_folder(self.cache_dir, "hashes")
                with renaming_onto(remembered) as scratch:
                    scratch.write_text(found)
                    scratch.chmod(0o644)
            self._verified.add(found)
            return found

    def _key_of(self, url: str) -> str:
        """Names a file whose hash is not published, for as long as the server says that it has not changed."""
        with self.http.request("HEAD", url, {"Accept-Encoding": "identity"}) as response:
            marks = [response.headers.get(name, "") for name in ("Content-Length", "ETag", "Last-Modified")]
        return sha256_of_text(" ".join([redact(url), *marks]) if response.ok and any(marks) else os.urandom(16).hex())

    def _require_hash(self, url: str, found: str, wanted: str) -> None:
        if wanted not in ("", found):
            raise EnvbuildError(
                f"{url} has sha256 {found}, not {wanted}; it was not kept",
                "check the mirror. If the file was replaced on purpose, run `envbuild lock --upgrade`",
            )

    def _transfer(self, url: str, partial: Path) -> str:
        failures, furthest = 0, 0
        while True:
            try:
                self._append(url, partial)
                return sha256_of(partial)
            except requests.RequestException as error:
                size = partial.stat().st_size
                failures, furthest = (0, size) if size > furthest else (failures + 1, furthest)
                if failures >= _ATTEMPTS_WITHOUT_PROGRESS:
                    raise unreachable(url, error) from error
                time.sleep(0.3 * failures)

    def _append(self, url: str, partial: Path) -> None:
        have = partial.stat().st_size if partial.exists() else 0
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        with self.http.request("GET", url, headers) as response:
            if response.status_code == 416 and have:
                return  # all of it is here already; the hash decides
            if response.status_code == 404:
                raise EnvbuildError(
                    f"{url} is not there (HTTP 404)", "check the URL or the mirror, or relock with --upgrade"
                )
            if not response.ok:
                raise refused(url, response.status_code)
            if file_name(url).endswith((".gz", ".tgz")):
                # Some servers label a gzip file with its own compression. Undoing that would give other bytes.
                response.raw.headers.pop("Content-Encoding", None)
            have = have if response.status_code == 206 else 0
            remaining = int(response.headers.get("Content-Length", 0))
            self.require_space(remaining)
            with self.progress.transfer(file_name(url), have + remaining if remaining else None) as advance:
                self._write(response, partial, have, advance)

    def _write(self, response: requests.Response, partial: Path, have: int, advance: Callable[[int], None]) -> None:
        with partial.open("ab" if have else "wb") as stream:
            for block in response.iter_content(1 << 18):
                self.progress.check_cancelled()
                have += stream.write(block)
                advance(have)
