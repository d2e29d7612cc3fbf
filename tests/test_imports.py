"""Imports point one way, as docs/architecture.md draws them."""

import ast
import re
from pathlib import Path

import pytest

import streamtrack

PACKAGE = Path(streamtrack.__file__).parent
#: From the bottom up. A module may import from its own package, and from the layers below it.
LAYERS = [
    {"errors"},
    {"core"},
    {"_simd"},
    {"method", "io"},
    {"store"},
    {"execute"},
    {"objects", "segmenting"},
    {"following", "export"},
    {"api", "report", "stacks"},
    {"batch", "demo"},
    {"cli", "napari_plugin"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def imports():
    """Each import in the package, also within functions: the top-level name that makes it, and the dotted name."""
    for file in PACKAGE.rglob("*.py"):
        owner = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((owner, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((owner, f"{node.module}.{alias.name}") for alias in node.names)


IMPORTS = sorted(set(imports()))


def test_every_package_has_a_layer():
    assert {owner for owner, _ in IMPORTS} <= set(HEIGHT)


def test_imports_point_down():
    upward = []
    for owner, name in IMPORTS:
        library, target, *_ = [*name.split("."), ""]
        if library == "streamtrack" and target in HEIGHT and target != owner and HEIGHT[target] >= HEIGHT[owner]:
            upward.append(f"{owner} imports {name}")
    assert not upward


@pytest.mark.parametrize("library", ["llvmlite", "numba.core"])
def test_only_the_vector_layer_uses_the_compilers_insides(library):
    assert {owner for owner, name in IMPORTS if name.startswith(f"{library}.")} <= {"_simd"}


def test_the_method_knows_arrays_only():
    used = {name.partition(".")[0] for owner, name in IMPORTS if owner == "method"}
    assert not used & {"dask", "distributed", "fsspec", "xarray", "zarr"}


def test_the_plugin_uses_only_public_names():
    ours = {name for owner, name in IMPORTS if owner == "napari_plugin" and name.startswith("streamtrack.")}
    assert all(name.startswith("streamtrack.napari_plugin.") for name in ours)
    code = "".join(file.read_text(encoding="utf-8") for file in (PACKAGE / "napari_plugin").rglob("*.py"))
    assert set(re.findall(r"\bstreamtrack\.(\w+)", code)) <= {*streamtrack.__all__, "napari_plugin"}


def test_only_the_plugin_uses_napari_and_qt():
    libraries = {"napari", "qtpy", "PySide6"}
    assert {owner for owner, name in IMPORTS if name.partition(".")[0] in libraries} == {"napari_plugin"}
