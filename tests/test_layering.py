"""Each layer imports only from the layers below it."""

import ast
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "sksvm"
BASE_MODULES = ["aliases", "exceptions", "heap", "lazy", "thread_pool", "threads", "workers"]
LAYERS = [
    "kernels",
    "programs",
    "solvers",
    "formulations",
    "training",
    "export",
    "estimators",
    "plotting",
]


def collect_imports(layer):
    """Return the full names of everything that the modules of a layer import."""
    names = set()
    for path in (PACKAGE_DIRECTORY / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    assert names
    return {name.removeprefix("cython.cimports.") for name in names}


def test_every_package_is_a_layer():
    packages = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")}
    assert packages == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    imported = {name.split(".")[1] for name in collect_imports(layer) if name.startswith("sksvm.")}
    assert imported <= {*BASE_MODULES, *LAYERS[: LAYERS.index(layer) + 1]}


@pytest.mark.parametrize(
    ("library", "layers"),
    [
        ("sksvm.lazy.osqp", {"solvers"}),
        ("sksvm.lazy.onnx", {"export", "estimators"}),
        ("sksvm.lazy.sklearn_svm", {"export"}),
        ("matplotlib", {"plotting"}),
        ("sklearn.base", {"estimators", "plotting"}),
    ],
)
def test_library_is_confined_to_its_layers(library, layers):
    importers = {
        layer
        for layer in LAYERS
        if any(name.startswith(library) for name in collect_imports(layer))
    }
    assert importers == layers
