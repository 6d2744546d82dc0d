"""Works out an expression of the user's, as far as that takes nothing but harmless calls. All else is UNKNOWN."""

from __future__ import annotations

import ast
import operator
import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from types import ModuleType
from typing import Any, Callable

from .values import UNKNOWN, Scope, is_known

MOST_ITEMS = 2_000  # of a list that is gone through, such as the files of a folder
_LITERALS = ("Constant", "Num", "Str", "Bytes", "NameConstant")  # Python 3.7 has a class for each
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_PLAIN = (str, tuple, list, PurePath, type, type(os.environ))


def attempt(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """What a harmless call gives, or UNKNOWN if an argument is, or if it fails."""
    if not all(map(is_known, [*arguments, *options.values()])):
        return UNKNOWN
    try:
        result = function(*arguments, **options)
        return list(islice(result, MOST_ITEMS)) if isinstance(result, Iterator) else result
    except Exception:
        return UNKNOWN


def operate(operation: ast.AST, *operands: Any) -> Any:
    function = _OPERATORS.get(type(operation))
    return attempt(function, *operands) if function else UNKNOWN


def truth(value: Any) -> bool | None:
    """None if it is not known."""
    result = UNKNOWN if _may_have_changed(value) else attempt(bool, value)
    return None if result is UNKNOWN else bool(result)


def _may_have_changed(value: Any) -> bool:
    """Code that was not followed may have filled a list or a dictionary."""
    return isinstance(value, (list, dict, set)) and value is not sys.path


class Expressions:
    """A subclass says what calls, the attributes of modules, and assignments do."""

    def call(self, node: ast.Call, scope: Scope) -> Any:
        raise NotImplementedError

    def module_attribute(self, module: ModuleType, node: ast.Attribute, scope: Scope) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        raise NotImplementedError

    def value(self, node: Any, scope: Scope) -> Any:
        """Parts that Python might not reach, such as those after an `and` that is not known, are left alone."""
        if node is None:
            return None
        if type(node).__name__ in _LITERALS:
            return ast.literal_eval(node)
        if isinstance(node, ast.Name):
            return scope.get(node.id)
        if isinstance(node, ast.Call):
            return self.call(node, scope)
        if isinstance(node, ast.Attribute):
            return self._attribute(node, scope)
        if isinstance(node, (ast.BoolOp, ast.IfExp, ast.Compare, ast.UnaryOp, ast.BinOp)):
            return self._operation(node, scope)
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            return self._comprehension(node, scope)
        if type(node).__name__ == "NamedExpr":
            found = self.value(node.value, scope)
            self.assign(node.target, found, scope)
            return found
        return self._composed(node, scope)

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        owner = self.value(node.value, scope)
        if isinstance(owner, ModuleType):
            return self.module_attribute(owner, node, scope)
        # Any other object, such as a library's settings, may be in another state in a real run.
        return attempt(lambda: getattr(owner, node.attr)) if isinstance(owner, _PLAIN) else UNKNOWN

    def _operation(self, node: ast.expr, scope: Scope) -> Any:
        if isinstance(node, ast.BoolOp):
            for part in node.values[:-1]:
                found = self.value(part, scope)
                if truth(found) is None:
                    return UNKNOWN
                if truth(found) == isinstance(node.op, ast.Or):
                    return found
            return self.value(node.values[-1], scope)
        if isinstance(node, ast.IfExp):
            holds = truth(self.value(node.test, scope))
            return UNKNOWN if holds is None else self.value(node.body if holds else node.orelse, scope)
        if isinstance(node, ast.Compare):
            return self._comparison(node, scope)
        if isinstance(node, ast.BinOp):
            return operate(node.op, self.value(node.left, scope), self.value(node.right, scope))
        assert isinstance(node, ast.UnaryOp)
        operand = self.value(node.operand, scope)
        if isinstance(node.op, ast.Not):
            return UNKNOWN if truth(operand) is None else not truth(operand)
        return operate(node.op, operand)

    def _comparison(self, node: ast.Compare, scope: Scope) -> Any:
        left = self.value(node.left, scope)
        for operation, part in zip(node.ops, node.comparators):
            right = self.value(part, scope)
            if _may_have_changed(left) or (_may_have_changed(right) and not isinstance(part, ast.List)):
                return UNKNOWN
            holds = truth(operate(operation, left, right))
            if not holds:
                return UNKNOWN if holds is None else False
            left = right
        return True

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp, scope: Scope) -> Any:
        """An item is left out if its condition is not known."""
        loop, inner = node.generators[0], scope.inner()
        items = self.value(loop.iter, scope)
        if len(node.generators) > 1 or not isinstance(items, (list, tuple)):
            return UNKNOWN
        found = []
        for item in items[:MOST_ITEMS]:
            self.assign(loop.target, item, inner)
            if all(truth(self.value(condition, inner)) for condition in loop.ifs):
                found.append(self.value(node.elt, inner))
        return found

    def _composed(self, node: Any, scope: Scope) -> Any:
        """Lists, texts with fields, and items of them."""
        if isinstance(node, (ast.List, ast.Tuple)):
            items = [self.value(item, scope) for item in node.elts]
            return items if isinstance(node, ast.List) else tuple(items)
        if isinstance(node, ast.Dict):
            keys = [self.value(key, scope) if key else UNKNOWN for key in node.keys]
            values = [self.value(value, scope) for value in node.values]
            return attempt(lambda names: dict(zip(names, values)), keys)
        if isinstance(node, ast.JoinedStr):
            return attempt("".join, [self.value(part, scope) for part in node.values])
        if isinstance(node, ast.FormattedValue) and node.conversion == -1 and not node.format_spec:
            return attempt(format, self.value(node.value, scope))
        if isinstance(node, ast.Subscript):
            owner, key = self.value(node.value, scope), self.value(node.slice, scope)
            is_changeable = isinstance(owner, dict) and owner is not sys.modules
            return UNKNOWN if is_changeable else attempt(operator.getitem, owner, key)
        if isinstance(node, ast.Slice):
            return attempt(slice, *(self.value(part, scope) for part in (node.lower, node.upper, node.step)))
        if type(node).__name__ == "Index":  # before Python 3.9
            return self.value(node.value, scope)
        return UNKNOWN
