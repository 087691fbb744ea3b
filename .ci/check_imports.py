"""Imports point one way, the core knows nothing of Prefect, and only two packages import TensorFlow."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["errors", "storage", "core", "tasks", "flows", "deployments", "cli"]
ONLY_IN = {
    "prefect": {"tasks", "flows", "deployments"},
    "prefect_dask": {"tasks"},
    "tensorflow": {"feed", "training"},
    "keras": {"training"},
    "s3fs": {"storage"},
}


def layer(package: str) -> int:
    return LAYERS.index(package if package in LAYERS else "core")


def imports(node: ast.AST) -> Iterator[tuple[int, list[str]]]:
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from ((node.lineno, alias.name.split(".")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((node.lineno, f"{node.module}.{alias.name}".split(".")) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def violations(root: Path) -> Iterator[str]:
    for folder in ("src/shardmill", "storage", "tasks", "flows", "deployments"):
        for path in sorted((root / folder).rglob("*.py")):
            package = path.relative_to(root / "src/shardmill" if "/" in folder else root).parts[0].removesuffix(".py")
            package = "cli" if package == "__main__" else package
            for line, (top, *rest) in imports(ast.parse(path.read_text())):
                upward = top == "shardmill" and rest and layer(rest[0]) > layer(package)
                if upward or package not in ONLY_IN.get(top, {package}):
                    yield f"{path}:{line}: {package} may not import {'.'.join([top, *rest])}"


if __name__ == "__main__":
    found = list(violations(Path(sys.argv[1] if sys.argv[1:] else ".")))
    print("\n".join(found) or "Imports point one way.")
    sys.exit(bool(found))
