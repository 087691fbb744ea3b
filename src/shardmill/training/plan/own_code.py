"""Tell whether the code of a user's own model has been edited, without running it."""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from shardmill.records.checksums import key_of


def code_digest(reference: str, code_dir: str | None) -> str | None:
    """A hash of the module of `module:function`, and of the modules beside it that it imports, however indirectly.

    Comments and layout do not count. None if the module is not on this machine.
    """
    name = reference.partition(":")[0]
    root = next((root for root in filter(None, [code_dir, *sys.path]) if _file_of(name, root)), None)
    if root is None:
        return None
    # Beside an installed package lie all the others, whose upgrades are no edits.
    package = "" if root == code_dir else name.partition(".")[0]
    sources: dict[str, str] = {}
    waiting = [name]
    while waiting:
        module = waiting.pop()
        file = _file_of(module, root) if package in ("", module.partition(".")[0]) else None
        if file is None or module in sources:
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):  # Training will report it, with its line.
            sources[module] = file.read_bytes().hex()
            continue
        sources[module] = ast.unparse(tree)
        own_package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        waiting += filter(None, [own_package, *_imported(tree, own_package)])
    return key_of(sorted(sources.items()))


def _file_of(module: str, root: str) -> Path | None:
    *packages, name = module.split(".")
    spec = PathFinder.find_spec(name, [str(Path(root, *packages))])
    return Path(spec.origin) if spec and spec.origin and Path(spec.origin).is_file() else None


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module which this one imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            yield module
            yield from (".".join(filter(None, [module, alias.name])) for alias in node.names)
