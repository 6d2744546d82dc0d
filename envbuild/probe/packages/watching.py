"""Notes what an import looks for among the installed packages, whether it finds that or not.

A package that it never looked for cannot have changed its result. The host holds these notes against the packages that
a build has changed, in validation/footprints.py. This file imports only what Python has loaded when it starts.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable, Iterator

# Any change may matter to it.
EVERYTHING = "*"
_SITE = "/site-packages"
_EACH_PACKAGE = "each package"  # why the metadata is read, if no more is known. Nothing has this mark
_WATCHED_ANSWER = "watched answer"  # another such reason: the answer itself notes what is asked of it
_METADATA_READERS = ("importlib.metadata", "importlib_metadata")
# Python's own list the folder only to look single names up in it, or to find the start-up hooks.
_LIST_TO_LOOK_UP = ("importlib._bootstrap_external", "_frozen_importlib_external", "site")
# These read nothing of a Python package. Any other program might.
_SYSTEM_PROGRAMS = ("uname", "ldconfig", "lscpu", "nvidia-smi", "fc-list", "file", "gcc", "ld", "objdump", "git")
_START_UNKNOWN_PROGRAMS = ("os.system", "os.exec", "os.spawn", "os.fork", "os.forkpty")
# These start Python without an audit event.
_START_PYTHON = ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver")


def mark_of(entry: str) -> str:
    """For a module's name, and for any file or folder at the top of site-packages."""
    return package_mark(entry.partition("-" if entry.endswith("-info") else ".")[0])


def package_mark(name: str) -> str:
    return "_".join(filter(None, name.lower().replace("-", "_").replace(".", "_").split("_")))


def program_mark(name: str) -> str:
    """With no name, it stands for every program."""
    return f"bin/{name}"


def group_mark(group: str) -> str:
    """For a group of entry points. With no name, it stands for every group."""
    return f"group/{group}"


class Watcher:
    """It watches from `start` until the process ends."""

    def __init__(self) -> None:
        self.marks: set[str] = set()
        self._watched_readers: set[str] = set()
        self._named: set[str] = set()  # what importlib.metadata was asked for

    def start(self) -> None:
        add_audit_hook = getattr(sys, "addaudithook", None)
        if add_audit_hook is None:  # Python 3.7
            self.marks.add(EVERYTHING)
            return
        add_audit_hook(self._hear)
        self._watch_the_finder()
        for name in ("stat", "lstat", "access"):  # these have no audit event
            self._watch_function(name)

    def looked_for(self) -> list[str] | None:
        """The marks, or None if the process has used a GPU. What it did there must always be tried again."""
        for number in os.listdir("/proc/self/fd"):
            if os.path.realpath(f"/proc/self/fd/{number}").startswith(("/dev/nvidia", "/dev/dxg")):
                return None
        if any(name in sys.modules for name in _START_PYTHON):
            self.marks.add(EVERYTHING)
        return sorted(self.marks)

    def _watch_the_finder(self) -> None:
        """The finder remembers what each folder holds, so a search for an absent module touches no file."""
        finder = sys.modules["_frozen_importlib_external"].FileFinder
        find_spec = finder.find_spec

        def watched(folder: Any, fullname: str, target: object = None) -> object:
            self._note(os.path.join(folder.path, fullname.rpartition(".")[2]), is_listed=False)
            self._watch_the_readers()
            return find_spec(folder, fullname, target)

        finder.find_spec = watched

    def _watch_function(self, name: str) -> None:
        original = getattr(os, name)
        watched = _WatchedFunction(original, self._note)
        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in functions:
                functions.add(watched)
        setattr(os, name, watched)

    def _watch_the_readers(self) -> None:
        """Two functions read every package, but most of their callers only look a few names up in the answer."""
        for name in _METADATA_READERS:
            names = getattr(sys.modules.get(name), "__dict__", {})
            if name not in self._watched_readers and "packages_distributions" in names:
                self._watched_readers.add(name)  # any release that has this function also has `select`
                names["packages_distributions"] = self._with_watched_map(names["packages_distributions"])
                names["entry_points"] = self._with_watched_groups(names["entry_points"])

    def _with_watched_map(self, read_map: Callable[[], dict[str, list[str]]]) -> Callable[[], _WatchedMap]:
        def watched_map() -> _WatchedMap:
            found = _WatchedMap(read_map())
            found.note = self.marks.add
            return found

        return watched_map

    def _with_watched_groups(self, read_entry_points: Callable[..., object]) -> Callable[..., object]:
        def watched_entry_points(**wanted: str) -> object:
            found = read_entry_points(**wanted)
            return found if wanted else _WatchedEntryPoints(found, self.marks.add)

        return watched_entry_points

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" or event == "ctypes.dlopen":
            self._note(arguments[0], is_listed=False)
        elif event == "os.listdir" or event == "os.scandir":
            self._note("." if arguments[0] is None else arguments[0], is_listed=True)
        elif event == "subprocess.Popen" or event == "os.posix_spawn":
            program = os.path.basename(os.fsdecode(arguments[0]))
            self.marks.add(program_mark(program) if program in _SYSTEM_PROGRAMS else EVERYTHING)
        elif event in _START_UNKNOWN_PROGRAMS:
            self.marks.add(EVERYTHING)

    def _note(self, given: Any, *, is_listed: bool) -> None:
        if not isinstance(given, (str, bytes, os.PathLike)):
            return
        try:
            path = os.path.abspath(os.fsdecode(given))
        except OSError:  # the current folder has been deleted
            return
        folder, name = os.path.split(path)
        if path.endswith(_SITE):
            self._note_the_whole_site(is_listed=is_listed)
        elif f"{_SITE}/" in path:
            self._note_in_the_site(path.partition(f"{_SITE}/")[2])
        elif folder.endswith("/bin"):
            self.marks.add(program_mark(name))
        elif is_listed and name == "bin":
            self.marks.add(program_mark(""))

    def _note_in_the_site(self, path: str) -> None:
        top, _, below = path.partition("/")
        if not top.endswith("-info"):
            self.marks.add(mark_of(top))
        elif _reason_for_reading_metadata():  # which is noted already
            return
        elif _EACH_PACKAGE not in self._named or mark_of(top) in self._named:
            self.marks.add(mark_of(top))
        else:  # it goes through the packages by itself
            self.marks.add(group_mark(_group_that_pydantic_reads()) if below == "entry_points.txt" else EVERYTHING)

    def _note_the_whole_site(self, *, is_listed: bool) -> None:
        reason = _reason_for_reading_metadata()
        if reason:
            self.marks.add(reason)
            self._named.add(reason)
        elif is_listed and next(_callers()).f_globals.get("__name__") not in _LIST_TO_LOOK_UP:
            self.marks.add(EVERYTHING)


def _callers() -> Iterator[FrameType]:
    """The frames outside this file, from the innermost."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _reason_for_reading_metadata() -> str:
    """The mark for what importlib.metadata has been asked, or "" if it is not at work."""
    reason = ""
    for frame in _callers():
        function = frame.f_code.co_name
        if function == "<module>":  # what lies further out only imports this module
            break
        if not str(frame.f_globals.get("__name__")).startswith(_METADATA_READERS):
            continue
        is_watched = frame.f_back is not None and frame.f_back.f_globals is globals()
        if function == "from_name":
            return package_mark(str(frame.f_locals.get("name")))
        if function == "entry_points" and "self" not in frame.f_locals:
            wanted = frame.f_locals.get("params", {})
            return _WATCHED_ANSWER if is_watched and not wanted else group_mark(wanted.get("group", ""))
        if function == "packages_distributions" and is_watched:
            return _WATCHED_ANSWER
        if function in ("search", "_search_paths", "children", "mtime"):
            reason = _EACH_PACKAGE
    return reason


def _group_that_pydantic_reads() -> str:
    """Empty unless pydantic is looking for plug-ins. It opens all entry points, and passes over the other groups."""
    for frame in _callers():
        if frame.f_code.co_name == "<module>":
            break
        if frame.f_globals.get("__name__") == "pydantic.plugin._loader":
            return str(frame.f_globals.get("PYDANTIC_ENTRY_POINT_GROUP", ""))
    return ""


class _WatchedFunction:
    """No plain function, which would become a method where a class holds it, as in pathlib before 3.11."""

    def __init__(self, original: Callable[..., object], note: Callable[..., None]) -> None:
        self.__wrapped__ = original
        self.__name__ = original.__name__
        self._note = note

    def __call__(self, path: object, *arguments: object, **options: object) -> object:
        self._note(path, is_listed=False)
        return self.__wrapped__(path, *arguments, **options)


class _WatchedMap(dict):  # type: ignore[type-arg]
    """The packages of each module."""

    note: Callable[[str], None]

    def __getitem__(self, module: str) -> Any:
        self.note(mark_of(module))
        return super().__getitem__(module)

    def __contains__(self, module: object) -> bool:
        self.note(mark_of(str(module)))
        return super().__contains__(module)

    def get(self, module: str, default: Any = None) -> Any:
        return self[module] if module in self else default  # noqa: SIM401 (this is that very method)

    def __iter__(self) -> Iterator[str]:
        self.note(EVERYTHING)
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name not in ("get", "note"):  # such as items, or copy
            self.note(EVERYTHING)
        return super().__getattribute__(name)


class _WatchedEntryPoints:
    """Stands for all entry points. Any use of it but `select(group=...)` counts for every group.

    It is no subclass of their type, since compiled code reads a tuple or a dict without asking it.
    """

    def __init__(self, found: Any, note: Callable[[str], None]) -> None:
        self._found = found
        self._note = note

    def select(self, **wanted: str) -> Any:
        self._note(group_mark(wanted.get("group", "")))
        return self._found.select(**wanted)

    def _all(self) -> Any:
        self._note(group_mark(""))
        return self._found

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self._found)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._all(), name)

    def __getitem__(self, key: object) -> Any:
        return self._all()[key]

    def __iter__(self) -> Iterator[Any]:
        yield from self._all()

    def __len__(self) -> int:
        return len(self._all())

    def __repr__(self) -> str:
        return repr(self._all())
