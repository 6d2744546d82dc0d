"""What a setup.py imports, read without running it."""

import ast
import warnings
from collections.abc import Iterator


def setup_imports(source: bytes) -> set[str]:
    """The top-level modules that it imports, but for those that are imported only when a variable asks for it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # old scripts have escapes that today's Python remarks on
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # its build will say what is wrong
        return set()
    switches = {target.id for target in _set_from_variables(tree)}
    return set(_imports(tree, switches, is_top=True))


def _set_from_variables(tree: ast.AST) -> Iterator[ast.Name]:
    """The names in statements such as `with_cuda = os.getenv("WITH_CUDA")`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and _reads_a_variable(node.value, set()):
            yield from (target for target in node.targets if isinstance(target, ast.Name))


def _reads_a_variable(expression: ast.AST, switches: set[str]) -> bool:
    for node in ast.walk(expression):
        if isinstance(node, ast.Attribute) and node.attr in ("environ", "getenv"):
            return True
        if isinstance(node, ast.Name) and node.id in switches:
            return True
    return False


def _is_opt_in(test: ast.expr, switches: set[str]) -> bool:
    """Whether a condition is false until the user sets a variable, as far as its form tells."""
    is_negated = any(isinstance(node, ast.Not | ast.NotEq | ast.NotIn | ast.Is | ast.Or) for node in ast.walk(test))
    return _reads_a_variable(test, switches) and not is_negated


def _imports(node: ast.AST, switches: set[str], *, is_top: bool) -> Iterator[str]:
    """A script may do without an indented import. One of torch's compiler support shows what it is for, though."""
    modules = []
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom) and not node.level:
        modules = [f"{node.module}.{alias.name}" for alias in node.names]
    for module in modules:
        if is_top or module.startswith(("torch.utils.cpp_extension", "pkg_resources")):
            yield module.partition(".")[0]
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and _is_opt_in(node.test, switches):
        children = list(node.orelse)
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _imports(child, switches, is_top=isinstance(node, ast.Module))
