"""Goes through the user's statements in Python's order, and makes the imports among them."""

from __future__ import annotations

import ast
import enum
import sys
from collections import Counter
from types import ModuleType
from typing import Any, Sequence

from .calls import Calls
from .expressions import MOST_ITEMS, operate, truth
from .importer import Caught, Guard, Importer, Site
from .values import HAS_HIDDEN_NAMES, UNKNOWN, OwnFunction, Scope

# Past these, a function is no longer followed and a loop is read once, so that reading always ends soon.
_MOST_CALLS_OF_A_FUNCTION = 50
_DEEPEST_CALL = 12
_MOST_STATEMENTS = 500_000
_MAKE_NAMES = ("globals", "locals", "vars", "exec")
_EXITS = ("exit", "quit", "_exit")


class Flow(enum.Enum):
    """How a statement ends."""

    ON = enum.auto()
    NEXT_ITEM = enum.auto()
    OUT_OF_THE_LOOP = enum.auto()
    RETURNED = enum.auto()
    PERHAPS_LEFT = enum.auto()


class Reader(Calls):
    def __init__(self, importer: Importer) -> None:
        super().__init__(importer)
        self.statements_read = 0
        self.calls: Counter[ast.AST] = Counter()
        self.running: list[ast.AST] = []
        # For each file: the names that its functions may change, and the last failed import that it has caught.
        self.changeable: dict[str, set[str]] = {}
        self.last_caught: dict[str, Caught] = {}

    def read(self, module: ModuleType, path: str) -> None:
        """In place of executing the module."""
        names = vars(module)
        try:
            with open(path, "rb") as stream:
                tree = ast.parse(stream.read(), path)
        except (SyntaxError, ValueError) as error:
            names[HAS_HIDDEN_NAMES] = True
            self.importer.fail(error, Site(path, getattr(error, "lineno", 0) or 1, "reading it"), is_own=True)
            return
        nodes = list(ast.walk(tree))
        self.changeable[path] = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        names.update(dict.fromkeys(self.changeable[path], UNKNOWN))
        if any(map(_makes_names, nodes)):
            names[HAS_HIDDEN_NAMES] = True
        try:
            self._block(tree.body, Scope(names, path))
        except Exception as error:  # failed imports never come this way, so it is no fault of the image
            names[HAS_HIDDEN_NAMES] = True
            self.importer.note_unsure(Site(path, 1, "reading it"), f"{type(error).__name__}: {error}")

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        may_change = isinstance(target, ast.Name) and target.id in self.changeable.get(scope.path, ())
        super().assign(target, UNKNOWN if may_change else value, scope)

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> Flow:
        for index, statement in enumerate(statements):
            self.statements_read += 1
            flow = self._statement(statement, scope)
            if flow is Flow.PERHAPS_LEFT and self.is_sure:
                self._perhaps(statements[index + 1 :], scope)
            if flow is not Flow.ON:
                return flow
        return Flow.ON

    def _perhaps(self, statements: Sequence[ast.stmt], scope: Scope) -> Flow:
        """Read what only some runs reach. Afterwards, whatever it has set is not known."""
        was_sure, before = self.is_sure, dict(scope.names)
        self.is_sure = False
        try:
            flows = [self._statement(statement, scope) for statement in statements]
        finally:
            self.is_sure = was_sure
        for name, value in list(scope.names.items()):
            if name not in before or before[name] is not value:
                scope.set(name, UNKNOWN)
        scope.result = UNKNOWN
        return Flow.ON if all(flow is Flow.ON for flow in flows) else Flow.PERHAPS_LEFT

    def _statement(self, node: Any, scope: Scope) -> Flow:
        if isinstance(node, ast.If):
            holds = truth(self.value(node.test, scope))
            if holds is None:
                return self._perhaps([*node.body, *node.orelse], scope)
            return self._block(node.body if holds else node.orelse, scope)
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node, scope)
        if type(node).__name__ in ("Try", "TryStar"):
            return self._try(node, scope)
        if isinstance(node, ast.With):
            return self._with(node, scope)
        if type(node).__name__ == "Match":
            return self._perhaps([statement for case in node.cases for statement in case.body], scope)
        if isinstance(node, ast.Return):
            scope.result = self.value(node.value, scope)
            return Flow.RETURNED
        if isinstance(node, (ast.Continue, ast.Break)):
            return Flow.NEXT_ITEM if isinstance(node, ast.Continue) else Flow.OUT_OF_THE_LOOP
        if isinstance(node, ast.Raise):
            return self._raise(node, scope)
        self._simple_statement(node, scope)
        return Flow.ON

    def _simple_statement(self, node: Any, scope: Scope) -> None:
        if isinstance(node, ast.Import):
            self._import(node, scope)
        elif isinstance(node, ast.ImportFrom):
            self._import_from(node, scope)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            self._define(node, scope)
        elif isinstance(node, ast.Assign):
            value = self.value(node.value, scope)
            for target in node.targets:
                self.assign(target, value, scope)
        elif isinstance(node, ast.AugAssign):
            value = operate(node.op, self.value(node.target, scope), self.value(node.value, scope))
            self.assign(node.target, value, scope)
        elif isinstance(node, ast.AnnAssign) and node.value:
            self.assign(node.target, self.value(node.value, scope), scope)
        elif isinstance(node, ast.Expr):
            self.value(node.value, scope)
        elif type(node).__name__ == "TypeAlias":
            self.assign(node.name, UNKNOWN, scope)

    def _import(self, node: ast.Import, scope: Scope) -> None:
        for alias in node.names:
            site, top = Site(scope.path, node.lineno, f"import {alias.name}"), alias.name.partition(".")[0]
            module = UNKNOWN
            if self.is_sure:
                module = self.importer.module(alias.name, site)
            else:
                self.importer.note_optional(alias.name, site)
            # Code that only some runs reach may still change sys.path, with modules that are loaded already.
            scope.set(alias.asname or top, module if alias.asname else sys.modules.get(top, UNKNOWN))

    def _import_from(self, node: ast.ImportFrom, scope: Scope) -> None:
        source = "." * node.level + (node.module or "")
        if source == "__future__":
            return
        if not self.is_sure and not node.level:
            self.importer.note_optional(source, Site(scope.path, node.lineno, f"import {source}"))
        for alias in node.names:
            found = self.importer.names_from(source, alias.name, scope, node.lineno) if self.is_sure else {}
            if alias.name == "*":
                scope.names.update(found)
                scope.module[HAS_HIDDEN_NAMES] = True
            else:
                scope.set(alias.asname or alias.name, found.get(alias.name, UNKNOWN))

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: Scope) -> None:
        for decorator in node.decorator_list:
            self.value(decorator, scope)
        value = UNKNOWN
        if isinstance(node, ast.ClassDef):
            for base in node.bases:
                self.value(base, scope)
            self._block(node.body, scope.inner())
        elif isinstance(node, ast.FunctionDef):
            parameters = node.args
            pairs = [*zip(reversed(_positional(node)), reversed(parameters.defaults))]
            pairs += [
                (name.arg, default) for name, default in zip(parameters.kwonlyargs, parameters.kw_defaults) if default
            ]
            value = OwnFunction(node, scope, {name: self.value(default, scope) for name, default in pairs})
        scope.set(node.name, value)

    def follow(self, function: OwnFunction, arguments: list[Any] | None, options: dict[str, Any]) -> Any:
        node = function.node
        self.calls[node] += self.is_sure
        is_spent = self.calls[node] > _MOST_CALLS_OF_A_FUNCTION or len(self.running) > _DEEPEST_CALL
        if not self.is_sure or is_spent or node in self.running or _holds(node, (ast.Yield, ast.YieldFrom)):
            return UNKNOWN
        scope = function.scope.inner()
        scope.names.update({part.arg: UNKNOWN for part in ast.walk(node.args) if isinstance(part, ast.arg)})
        is_plain = not node.decorator_list  # a decorator may pass other arguments, and return something else
        if is_plain and arguments is not None:
            scope.names.update({**function.defaults, **dict(zip(_positional(node), arguments)), **options})
        self.running.append(node)
        try:
            flow = self._block(node.body, scope)
        finally:
            self.running.pop()
        return scope.result if is_plain and flow is Flow.RETURNED else UNKNOWN

    def _loop(self, node: ast.For | ast.While, scope: Scope) -> Flow:
        items = self.value(node.iter, scope) if isinstance(node, ast.For) else UNKNOWN
        flow = Flow.PERHAPS_LEFT
        if isinstance(node, ast.For) and isinstance(items, (list, tuple)) and len(items) <= MOST_ITEMS:
            for item in list(items):
                self.assign(node.target, item, scope)
                flow = self._block(node.body, scope) if self.statements_read < _MOST_STATEMENTS else Flow.PERHAPS_LEFT
                if flow not in (Flow.ON, Flow.NEXT_ITEM):
                    break
            else:
                return self._block(node.orelse, scope)
        if flow is Flow.PERHAPS_LEFT:
            if isinstance(node, ast.For):
                self.assign(node.target, UNKNOWN, scope)
            self._perhaps([*node.body, *node.orelse], scope)
            return Flow.PERHAPS_LEFT if _holds(node, (ast.Return,)) else Flow.ON
        return Flow.RETURNED if flow is Flow.RETURNED else Flow.ON

    def _guarded(self, statements: Sequence[ast.stmt], caught: tuple[type, ...], scope: Scope) -> Flow | Caught:
        guard = Guard(caught)
        self.importer.guards.append(guard)
        try:
            return self._block(statements, scope)
        except Caught as failure:
            if failure.guard is not guard:
                raise
            self.last_caught[scope.path] = failure
            return failure
        finally:
            self.importer.guards.remove(guard)

    def _exceptions(self, node: ast.expr | None, scope: Scope) -> tuple[type, ...]:
        """The classes that an `except` names. One that is not known is the user's own, which no import raises."""
        if node is None:
            return (BaseException,)
        named = self.value(node, scope)
        return tuple(one for one in (named if type(named) is tuple else [named]) if isinstance(one, type))

    def _try(self, node: ast.Try, scope: Scope) -> Flow:
        # A handler that only words the error and ends the run makes nothing optional.
        handlers = [(self._exceptions(one.type, scope), one) for one in node.handlers if not _ends_the_run(one.body)]
        for _, handler in handlers:
            if handler.name:
                scope.set(handler.name, UNKNOWN)
        result = self._guarded(node.body, tuple(one for classes, _ in handlers for one in classes), scope)
        if isinstance(result, Caught):
            flow = self._block(next(one for classes, one in handlers if isinstance(result.error, classes)).body, scope)
        elif handlers and any(map(_may_raise, node.body)):
            after = self._perhaps([*node.orelse, *(line for _, one in handlers for line in one.body)], scope)
            flow = Flow.ON if result is after is Flow.ON else Flow.PERHAPS_LEFT
        else:
            flow = self._block(node.orelse, scope) if result is Flow.ON else result
        last = self._block(node.finalbody, scope)
        return flow if last is Flow.ON else last

    def _with(self, node: ast.With, scope: Scope) -> Flow:
        caught: tuple[type, ...] = ()
        for item in node.items:
            manager = item.context_expr
            self.value(manager, scope)
            if isinstance(manager, ast.Call) and _called_name(manager) == "suppress":
                caught += tuple(one for argument in manager.args for one in self._exceptions(argument, scope))
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN, scope)
        result = self._guarded(node.body, caught, scope)
        return Flow.ON if isinstance(result, Caught) else result

    def _raise(self, node: ast.Raise, scope: Scope) -> Flow:
        """Code may find that a package is missing, and raise an ImportError for that itself."""
        raised = self.value(node.exc.func if isinstance(node.exc, ast.Call) else node.exc, scope)
        earlier = self.last_caught.get(scope.path)
        is_import_error = isinstance(raised, type) and issubclass(raised, ImportError)
        if self.is_sure and earlier and (is_import_error or node.exc is None):
            self.importer.fail(earlier.error, earlier.site, is_own=False)
        elif self.is_sure and is_import_error:
            said = self.value(node.exc.args[0], scope) if isinstance(node.exc, ast.Call) and node.exc.args else ""
            error = ImportError(said if isinstance(said, str) else "")
            self.importer.fail(error, Site(scope.path, node.lineno, "this line"), is_own=True)
        # A raise under a condition guards against bad input. What follows it is what a good run does.
        return Flow.PERHAPS_LEFT if self.is_sure and self.running else Flow.ON


def _positional(node: ast.FunctionDef) -> list[str]:
    return [parameter.arg for parameter in [*getattr(node.args, "posonlyargs", ()), *node.args.args]]


def _holds(node: ast.AST, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


def _called_name(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", "") or getattr(function, "id", "")


def _makes_names(node: ast.AST) -> bool:
    is_sys_modules = (
        isinstance(node, ast.Attribute) and node.attr == "modules" and getattr(node.value, "id", "") == "sys"
    )
    return is_sys_modules or _called_name(node) in _MAKE_NAMES


def _may_raise(statement: ast.stmt) -> bool:
    """Whether it does more than import, and note that it could."""
    if isinstance(statement, ast.Assign):
        return _holds(statement, (ast.Call, ast.Subscript, ast.Attribute))
    return not isinstance(statement, (ast.Import, ast.ImportFrom, ast.Pass))


def _ends_the_run(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1]
    return isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and _called_name(last.value) in _EXITS)
