"""The one function that decides which files of a folder count."""

import os
import stat
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, real_path
from envbuild.common.local_files import Local
from envbuild.project.folders import outputs, recognition
from envbuild.project.folders.editable import PackageParts
from envbuild.project.folders.patterns import IgnoreKey, Patterns
from envbuild.project.folders.secret_files import ScannedFile, has_secret_name, is_in_secret_folder

_NEVER = (".git", "__pycache__")
_PACKAGE_FILES = ("pyproject.toml", "setup.cfg")
_STORE_FOLDERS = ("files", "partial", "hashes", "tools", "locks", "scratch", "reports", "uv", "conda")


class Purpose(Enum):
    """Why a folder is listed: `copy` names it, or a package is built from it, which may be editable."""

    COPY = "copy"
    PACKAGE = "package"


class Remark(Enum):
    """What the user is told about some paths of a folder."""

    SECRET = "secrets"
    LOGIN = "files that hold an index's login"
    ENVIRONMENT = "virtual environments"
    NOT_OF_THE_PACKAGE = "what is no part of its editable package"
    SPECIAL = "sockets, FIFOs and devices"
    LINK_TO_DATA = "links to folders outside it that hold no code"
    OWN_OUTPUT = "files that envbuild wrote"
    # These two go in all the same.
    LINK_OUTSIDE = "links that point outside it"
    CODE_WITH_SECRET = "code that holds a key or a token"


@dataclass(frozen=True)
class Rules:
    """What decides about a folder's files, besides what they are.

    Only an editable package has `package_parts`. `own_files` are the profile and its lock.
    """

    purpose: Purpose
    package_parts: PackageParts | None
    ignore: IgnoreKey
    own_files: tuple[Path, ...]
    cache_dir: Path


@dataclass
class Listing:
    """What goes in. `files` has every file, folder and link by its path below the folder, parents first."""

    folder: Path
    files: dict[str, Local] = field(default_factory=dict)
    remarks: dict[Remark, list[str]] = field(default_factory=lambda: defaultdict(list))
    ignore_files: list[Path] = field(default_factory=list)


def list_by_rules(folder: Path, rules: Rules) -> Listing:
    """The files of a folder that go into the image, with remarks on those that stay out."""
    walk = _Walk(folder, rules)
    # What `copy` names is wanted, also if it is a folder of secrets.
    wanted = rules.purpose is Purpose.COPY and has_secret_name(folder)
    top = _Folder(folder, name="", match=walk.patterns.folder_match, secrets_wanted=wanted, above=(real_path(folder),))
    walk.enter(top)
    return walk.listing


def named_file(path: Path) -> Local:
    """A file or folder that the profile names. It goes in whatever it is."""
    return Local(path, follow=True, is_secret=ScannedFile(path, recognition.head_of(path)).is_secret)


@dataclass(frozen=True)
class _Folder:
    """A folder on the walk. `name` is its path below the listed folder.

    `match` is the last pattern that matches it, and `above` the real folders that lead to it.
    """

    path: Path
    name: str
    match: int
    secrets_wanted: bool
    above: tuple[Path, ...]


class _Walk:
    """Walks one folder and fills in its listing."""

    def __init__(self, folder: Path, rules: Rules) -> None:
        self.folder = folder
        self.purpose = rules.purpose
        self.patterns = Patterns(folder, rules.ignore)
        self.listing = Listing(folder, ignore_files=self.patterns.files)
        self.own_files = _identities([*rules.own_files, rules.cache_dir]) | _our_logs()
        if real_path(rules.cache_dir) == real_path(folder):
            self.own_files |= _identities([rules.cache_dir / name for name in _STORE_FOLDERS])
        self.package_parts = rules.package_parts
        self.entries_seen = 0

    def enter(self, current: _Folder) -> bool:
        """List what is inside a folder. Return whether it holds nothing but what envbuild or a build wrote."""
        if len(current.above) > limits.FOLDER_DEPTH:
            message = f"{display_path(self.folder)} is over {limits.FOLDER_DEPTH} folders deep"
            raise InputError(message, "list the deep folder under `ignore`")
        try:
            names = sorted(os.listdir(current.path))
        except OSError as error:
            fix = "make the folder readable, or list it in .dockerignore"
            raise InputError(f"cannot read {display_path(current.path)}: {error.strerror}", fix) from error
        self.entries_seen += len(names)
        if self.entries_seen > limits.FOLDER_ENTRIES:
            message = f"{display_path(self.folder)} holds over {limits.FOLDER_ENTRIES:,} files"
            raise InputError(message, "list the data in .dockerignore, and mount it when you run")
        are_own = [self._visit(current, name) for name in names]
        return bool(are_own) and all(are_own)

    def _visit(self, parent: _Folder, base_name: str) -> bool:
        """Add one entry, if it counts. Return whether envbuild or a build wrote it."""
        path = parent.path / base_name
        name = f"{parent.name}/{base_name}" if parent.name else base_name
        if base_name in _NEVER:
            return False
        match = self.patterns.last_match(name, parent.match)
        ignored = self.patterns.excludes(match)
        is_folder = os.path.isdir(path)
        if ignored and not (is_folder and self.patterns.has_exception_inside(name, match)):
            return False

        is_link = path.is_symlink()
        follow = is_link and self._should_follow(path)
        stays_a_link = is_link and not follow
        is_folder = is_folder and not stays_a_link
        head = b"" if stays_a_link else recognition.head_of(path)
        asked_for = self.patterns.asks_for(name, match)
        if not asked_for and self.purpose is Purpose.PACKAGE and recognition.is_by_product(path, name):
            return recognition.is_in_build_folder(name)
        if not asked_for and self._is_own(path, name, head):
            return True
        scanned = ScannedFile(path, head)
        secrets_wanted = parent.secrets_wanted or (asked_for and scanned.is_secret)
        remark = None
        if not asked_for:
            remark = self._reason_to_leave_out(scanned, name, follow=follow, secrets_wanted=secrets_wanted)
        if not (asked_for or remark) and self._is_beside_the_package(name, match, is_folder=is_folder):
            if base_name.startswith("."):  # .github and its like are not worth a word
                return False
            remark = Remark.NOT_OF_THE_PACKAGE
        if remark:
            if not ignored:
                self.listing.remarks[remark].append(name)
            return False

        if is_folder:
            real = real_path(path) if follow else parent.above[-1] / base_name
            if any(folder.is_relative_to(real) for folder in parent.above):
                raise InputError(f"{display_path(path)} links to a folder above itself", "list it under `ignore`")
            child = _Folder(path, name, match, secrets_wanted=secrets_wanted, above=(*parent.above, real))
            return self._add_folder(child, ignored=ignored)
        if not ignored:
            if stays_a_link and self._leads_outside(path):
                self.listing.remarks[Remark.LINK_OUTSIDE].append(name)
            if not (asked_for or secrets_wanted) and scanned.is_code_with_secret:
                self.listing.remarks[Remark.CODE_WITH_SECRET].append(name)
            self.listing.files[name] = Local(path, follow=follow, is_secret=secrets_wanted)
        return False

    def _add_folder(self, current: _Folder, *, ignored: bool) -> bool:
        """Add a subfolder and its content. Return whether it holds nothing but what envbuild or a build wrote."""
        files = self.listing.files
        files[current.name] = Local(current.path, follow=True)
        count = len(files)
        only_own = self.enter(current)
        if len(files) == count and (only_own or ignored):
            del files[current.name]
        return only_own

    def _is_own(self, path: Path, name: str, head: bytes) -> bool:
        """Whether this is the profile, a lock, the settings, the store, this command's log, or an output."""
        if _identities([path]) & self.own_files or outputs.is_bookkeeping(path, head):
            return True
        if outputs.is_own_output(path, head):
            self.listing.remarks[Remark.OWN_OUTPUT].append(name)
            return True
        return False

    def _is_beside_the_package(self, name: str, match: int, *, is_folder: bool) -> bool:
        """Whether this is in an editable folder, and is data or a result. Those must not change the image."""
        if self.package_parts is None or (is_folder and self.patterns.has_exception_inside(name, match)):
            return False
        is_inside_exception = match >= 0 and not self.patterns.excludes(match)
        return not is_inside_exception and not self.package_parts.counts(name, is_folder=is_folder)

    def _leads_outside(self, link: Path) -> bool:
        """Whether the link would break if the folder were somewhere else."""
        target = os.readlink(link)
        if os.path.isabs(target):
            return True
        start = link.parent.relative_to(self.folder)
        return os.path.normpath(start / target).split(os.sep)[0] == ".." or not self._is_inside(link)

    def _is_inside(self, path: Path) -> bool:
        return real_path(path).is_relative_to(real_path(self.folder))

    def _should_follow(self, link: Path) -> bool:
        """Whether a link's target goes in instead of the link.

        A package is built from an archive, so the shared code that it links to must be in there.
        """
        return self.purpose is Purpose.PACKAGE and os.path.exists(link) and self._leads_outside(link)

    def _reason_to_leave_out(
        self, scanned: ScannedFile, name: str, *, follow: bool, secrets_wanted: bool
    ) -> Remark | None:
        path = scanned.path
        if path.is_symlink() and not follow:
            return None
        is_folder = path.is_dir()
        if not is_folder and not path.is_file():
            return Remark.SPECIAL
        if is_folder and recognition.is_virtual_environment(path):
            return Remark.ENVIRONMENT
        if secrets_wanted:
            return None
        if self.purpose is Purpose.PACKAGE and name in _PACKAGE_FILES:
            _refuse_a_login(scanned, name)
        if scanned.is_secret or (follow and is_in_secret_folder(real_path(path))):
            return Remark.SECRET
        if scanned.holds_index_login:
            return Remark.LOGIN
        is_package_data = (path.parent / "__init__.py").exists()
        if is_folder and follow and not is_package_data and not recognition.holds_code(path):
            return Remark.LINK_TO_DATA
        return None


def _refuse_a_login(scanned: ScannedFile, name: str) -> None:
    """A package cannot be built without this file, and its wheel may quote it."""
    if scanned.is_secret or scanned.holds_index_login:
        raise InputError(
            f"{display_path(scanned.path)} holds a login or a token, which could reach the image with its package",
            f"move it to ~/.netrc. If it is meant to be public, add '!{name}' under `ignore`",
        )


def _identities(paths: list[Path]) -> set[tuple[int, int]]:
    """The device and inode of each path that exists. They identify a file under any of its names."""
    found = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found.add((status.st_dev, status.st_ino))
    return found


def _our_logs() -> set[tuple[int, int]]:
    """The files that this command's output is sent to, as in `envbuild build > build.log`."""
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode):
                found.add((status.st_dev, status.st_ino))
    return found
