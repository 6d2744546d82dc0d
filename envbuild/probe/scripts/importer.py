"""Makes the imports that the user's code asks for, and notes each that fails where no `try` expects it."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any, Callable, NamedTuple

from ..outcomes import Json
from ..packages.import_one import describe
from .own_modules import OwnModules
from .values import HAS_HIDDEN_NAMES, UNKNOWN, CannotTell, Scope


class Site(NamedTuple):
    """A line of the user's code, and what it asks for: `import x`, `from x import y` or `x.y`."""

    path: str
    line: int
    statement: str


class Guard:
    """A `try` that is being read, with the exceptions that it catches and goes on from."""

    def __init__(self, caught: tuple[type, ...]) -> None:
        self.caught = caught


class Caught(BaseException):
    """Takes the reading from a failed import to the `try` that catches it."""

    def __init__(self, guard: Guard, error: BaseException, site: Site) -> None:
        self.guard = guard
        self.error = error
        self.site = site


class Importer:
    """`tell` takes each event as it happens. `fatal` are the statements that have crashed an earlier process."""

    def __init__(self, own: OwnModules, tell: Callable[[Json], None], fatal: list[str]) -> None:
        self.own = own
        self.tell = tell
        self.fatal = fatal
        self.guards: list[Guard] = []
        # Whether the code has changed sys.path in a way that could not be followed.
        self.path_is_unsure = False

    def module(self, name: str, site: Site) -> Any:
        return self._attempt(lambda: importlib.import_module(name), name, site)

    def names_from(self, source: str, name: str, scope: Scope, line: int) -> dict[str, Any]:
        """What `from SOURCE import NAME` binds. Python itself runs that, so lazy modules and messages are as ever."""
        site = Site(scope.path, line, f"from {source} import {name}")
        context = {key: scope.module.get(key) for key in ("__name__", "__package__")}
        try:
            absolute = importlib.util.resolve_name(source, context["__package__"])
        except (ImportError, ValueError):
            self.fail(ImportError("attempted relative import with no known parent package"), site, is_own=True)
            return {}
        module = self.module(absolute, site)
        if module is UNKNOWN:
            return {}
        names: dict[str, Any] = {}
        if name == "*" and self.own.is_own(module):
            return self._all_of(module, scope, line)
        if self._attempt(lambda: exec(site.statement, context, names), absolute, site, name) is UNKNOWN:
            return {}
        return names

    def _all_of(self, module: ModuleType, scope: Scope, line: int) -> dict[str, Any]:
        listed = vars(module).get("__all__")
        if not isinstance(listed, (list, tuple)):
            return {name: value for name, value in vars(module).items() if not name.startswith("_")}
        names = {}
        for name in listed:
            if isinstance(name, str) and name.isidentifier():
                names.update(self.names_from(module.__name__, name, scope, line))
        return names

    def attribute(self, module: ModuleType, name: str, site: Site) -> Any:
        """A name of an installed module. It may be gone from this release, or be imported only now."""

        def look_up() -> Any:
            try:
                return getattr(module, name)
            except AttributeError:
                # Code that was not followed may have imported it.
                if hasattr(module, "__path__") and importlib.util.find_spec(f"{module.__name__}.{name}"):
                    return UNKNOWN
                raise

        return self._attempt(look_up, module.__name__, site)

    def note_optional(self, name: str, site: Site) -> None:
        """For an import that only some runs reach. It is not made, since it could change how the others go."""
        top = name.partition(".")[0]
        try:
            is_absent = top not in sys.modules and importlib.util.find_spec(top) is None
        except ImportError:
            is_absent = True
        if is_absent and not self.own.folder_with(top, anywhere=False):
            self._tell("optional", site, module=top)

    def note_unsure(self, site: Site, reason: str) -> None:
        self._tell("unsure", site, reason=reason)

    def _attempt(self, action: Callable[[], Any], module: str, site: Site, name: str = "") -> Any:
        """The action's result, or UNKNOWN if it fails. It imports the `module`, or takes the `name` from that."""
        if site.statement in self.fatal:
            return UNKNOWN
        self._tell("start", site)
        try:
            return action()
        except Caught:
            raise
        except BaseException as error:
            failure = error
        finally:
            self._tell("end", site)
        if self._is_excused(failure, module, name, site):
            return UNKNOWN
        missing = failure.name or "" if isinstance(failure, ModuleNotFoundError) else ""
        is_missing_itself = bool(missing) and f"{module}.".startswith(f"{missing}.")
        folder = self._folder_for(module, missing) if is_missing_itself else ""
        if folder and folder not in sys.path:
            if not self.path_is_unsure:
                self.fail(failure, site, is_own=True, folder=folder)
            sys.path.append(folder)  # to go on, and name what else is missing
            return self._attempt(action, module, site, name)
        is_own = self.own.is_own(sys.modules.get(module.partition(".")[0]))
        self.fail(failure, site, is_own=is_own and (is_missing_itself or not _is_the_loaders(failure)))
        return UNKNOWN

    def _folder_for(self, module: str, missing: str) -> str:
        return "" if "." in missing else self.own.folder_with(module, anywhere=self.path_is_unsure)

    def _is_excused(self, error: BaseException, module: str, name: str, site: Site) -> bool:
        """Whether the failure may come only from the user's code not having run."""
        if any(link["type"] == CannotTell.__name__ for link in describe(error)):
            self.note_unsure(site, "it uses the project's own code while it is imported")
            return True
        if not isinstance(error, ImportError):
            return False
        source = sys.modules.get(module)
        if name and error.name == module and source and vars(source).get(HAS_HIDDEN_NAMES):
            return True
        # That package compiles Cython as it is imported, once the code has turned it on.
        stems = [module.rpartition(".")[2], name]
        return "pyximport" in sys.modules and any(self.own.has_file(f"{stem}.pyx") for stem in stems)

    def fail(self, error: BaseException, site: Site, *, is_own: bool, folder: str = "") -> None:
        """Go to the `try` that catches the error. If there is none, note it, and let the reading go on."""
        for guard in reversed(self.guards):
            if isinstance(error, guard.caught):
                raise Caught(guard, error, site)
        self._tell("failure", site, path=site.path, errors=describe(error), is_own=is_own, folder=folder)

    def _tell(self, kind: str, site: Site, **details: Any) -> None:
        place = f"{self.own.shown(site.path)}:{site.line}" if site.line else site.path
        self.tell({"kind": kind, "place": place, "statement": site.statement, **details})


def _is_the_loaders(error: BaseException) -> bool:
    """Whether a compiled module of the user's was found, and the image lacks what it needs."""
    return "cannot open shared object" in str(error) or "undefined symbol" in str(error)
