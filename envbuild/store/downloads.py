"""The content-addressed store: every file is downloaded once, and verified before each use."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import human_size, renaming_onto, sha256_of, sha256_of_text
from envbuild.common.progress import Progress
from envbuild.common.urls import file_name, redact
from envbuild.store.claims import Claims, mark_used
from envbuild.store.net import Http, refused, unreachable
from envbuild.store.privacy import PRIVATE, close_earlier_files, file_mode, narrow
from envbuild.store.workspace import exclusive, store_folder

_ATTEMPTS_WITHOUT_PROGRESS = 4
_BLOCK_BYTES = 256 * 1024
_UNCOMPRESSED = {"Accept-Encoding": "identity"}


def local_path(url: str) -> Path | None:
    """The path that a file: URL names, or None for any other URL."""
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def require_space(folder: Path, needed: int, purpose: str, fix: str) -> None:
    """Raise unless the folder's disk has so many bytes free."""
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise HostError(f"{purpose} needs {human_size(needed)} in {folder}, which has {human_size(free)} free", fix)


class Store:
    """Files by their sha256.

    In the cache folder, `files/` holds finished downloads and `partial/` unfinished ones. `hashes/` remembers the
    sha256 of each URL whose index does not publish it.
    """

    def __init__(self, cache_dir: Path, http: Http, progress: Progress) -> None:
        self.cache_dir = cache_dir
        self.http = http
        self.progress = progress
        self.claims = Claims(cache_dir)
        self._verified: set[str] = set()
        for folder in ("files", "partial"):
            store_folder(cache_dir, folder)
        close_earlier_files(cache_dir)

    def path(self, sha256: str) -> Path:
        """Where the file is, or will be. From now on, `cache prune` leaves it."""
        return self.claims.entry("files", sha256)

    def has(self, sha256: str) -> bool:
        """Whether the file is in the store. A damaged one counts as missing, and is replaced when it is fetched."""
        if sha256 in self._verified:
            return True
        path = self.path(sha256)
        if not path.is_file():
            return False
        if sha256_of(path) != sha256:
            self.progress.warn(f"{path} was damaged, and is fetched again")
            return False
        mark_used(path)
        self._verified.add(sha256)
        return True

    def require_space(self, needed: int, purpose: str = "the download") -> None:
        fix = "make room with `envbuild cache prune`, or set ENVBUILD_CACHE_DIR to a larger disk"
        require_space(self.cache_dir, needed, purpose, fix)

    def add(self, source: Path) -> str:
        """Copy a local file into the store, and return its sha256. Only this user may read the copy."""
        sha256 = sha256_of(source)
        if self.has(sha256):
            narrow(self.path(sha256), PRIVATE)
        else:
            with renaming_onto(self.path(sha256)) as scratch:
                scratch.touch(PRIVATE)
                shutil.copyfile(source, scratch)
                if sha256_of(scratch) != sha256:
                    raise EnvbuildError(f"{source} changed while it was being copied", "run the command again")
        return sha256

    def size_of(self, url: str) -> int | None:
        """The file's size without downloading it, or None if the server does not say."""
        if local := local_path(url):
            return local.stat().st_size
        with self.http.request("HEAD", url, _UNCOMPRESSED) as response:
            if not response.ok:
                return None
            return int(response.headers.get("Content-Length", 0)) or None

    def download(self, url: str, sha256: str = "") -> str:
        """Bring the file into the store, and return its sha256. If one is given, any other content is refused."""
        if local := local_path(url):
            self._require_hash(url, sha256_of(local), sha256)
            return self.add(local)
        if not sha256:
            return self._download_without_hash(url)
        with exclusive(self.cache_dir, sha256, self.progress):
            if not self.has(sha256):
                self._download(url, key=sha256, wanted=sha256)
        return sha256

    def _download_without_hash(self, url: str) -> str:
        key = self._key_of(url)
        record = self.claims.entry("hashes", key)
        with exclusive(self.cache_dir, key, self.progress):
            remembered = record.read_text() if record.exists() else ""
            if remembered and self.has(remembered):
                return remembered
            sha256 = self._download(url, key=key, wanted="")
            store_folder(self.cache_dir, "hashes")
            with renaming_onto(record) as scratch:
                scratch.write_text(sha256)
                scratch.chmod(file_mode(self.cache_dir))
            return sha256

    def _key_of(self, url: str) -> str:
        """A name for a file whose hash is not published. It holds while the server says that the file is unchanged."""
        with self.http.request("HEAD", url, _UNCOMPRESSED) as response:
            validators = [response.headers.get(name, "") for name in ("Content-Length", "ETag", "Last-Modified")]
        if response.ok and any(validators):
            return sha256_of_text(" ".join([redact(url), *validators]))
        return sha256_of_text(os.urandom(16).hex())  # nothing would show a change, so the name is used only once

    def _download(self, url: str, *, key: str, wanted: str) -> str:
        """Download to `partial/KEY`, check the hash, and move the file to `files/`. The caller holds the key's lock."""
        partial = self.cache_dir / "partial" / key
        if partial.exists() and partial.stat().st_uid != os.getuid():  # only its owner could finish it
            partial.unlink()
        resumed = partial.exists()
        found = self._transfer(url, partial)
        if resumed and wanted and found != wanted:  # the earlier part may be the damaged one
            partial.unlink()
            found = self._transfer(url, partial)
        try:
            self._require_hash(url, found, wanted)
            partial.chmod(file_mode(self.cache_dir))
            partial.replace(self.path(found))
        finally:
            partial.unlink(missing_ok=True)
        self._verified.add(found)
        return found

    def _require_hash(self, url: str, found: str, wanted: str) -> None:
        if wanted and found != wanted:
            raise EnvbuildError(
                f"{url} has sha256 {found}, not {wanted}; it was not kept",
                "check the mirror. If the file was replaced on purpose, run `envbuild lock --upgrade`",
            )

    def _transfer(self, url: str, partial: Path) -> str:
        """Complete the partial file, and return its sha256. Retry for as long as each attempt gets further."""
        failures = 0
        furthest = 0
        while True:
            try:
                return self._append(url, partial)
            except requests.RequestException as error:
                size = partial.stat().st_size
                if size > furthest:
                    failures = 0
                    furthest = size
                else:
                    failures += 1
                if failures >= _ATTEMPTS_WITHOUT_PROGRESS:
                    raise unreachable(url, error) from error
                time.sleep(0.3 * failures)

    def _append(self, url: str, partial: Path) -> str:
        """Ask once for what the partial file lacks. Return the sha256 of all of it."""
        offset = partial.stat().st_size if partial.exists() else 0
        headers = dict(_UNCOMPRESSED)
        if offset:
            headers["Range"] = f"bytes={offset}-"
        with self.http.request("GET", url, headers) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and offset:
                return sha256_of(partial)  # all of it is here already; the hash decides
            if response.status_code == HTTPStatus.NOT_FOUND:
                raise EnvbuildError(
                    f"{url} is not there (HTTP 404)", "check the URL or the mirror, or relock with --upgrade"
                )
            if not response.ok:
                raise refused(url, response.status_code)
            if file_name(url).endswith((".gz", ".tgz")):
                # Some servers label a gzip file with its own compression. Undoing that would give other bytes.
                response.raw.headers.pop("Content-Encoding", None)
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                offset = 0  # the server sends the whole file
            remaining = int(response.headers.get("Content-Length", 0))
            self.require_space(remaining)
            total = offset + remaining if remaining else None
            with self.progress.transfer(file_name(url), total) as advance:
                of_the_answer = self._write(response, partial, offset, advance)
        return sha256_of(partial) if offset else of_the_answer

    def _write(self, response: requests.Response, partial: Path, offset: int, advance: Callable[[int], None]) -> str:
        """Return the sha256 of what was written."""
        found = hashlib.sha256()
        partial.touch(PRIVATE)
        with partial.open("ab" if offset else "wb") as stream:
            for block in response.iter_content(_BLOCK_BYTES):
                self.progress.check_cancelled()
                offset += stream.write(block)
                found.update(block)
                advance(offset)
        return found.hexdigest()
