import ast

from envbuild.project.setup_files import _imports, _set_from_variables


def setup_imports(source: bytes) -> set[str]:
    tree = ast.parse(source)
    return set(_imports(tree, {target.id for target in _set_from_variables(tree)}, is_top=True))
