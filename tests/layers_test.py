"""Imports go one way, and the public modules hold names only."""

import ast
import importlib
import pathlib

import pytest

PACKAGE = pathlib.Path(__file__).parent.parent / "pyiree_tf_support"
LAYERS = ["support", "values", "traces", "backends", "diagnosis", "reports", "testing", "cli"]
PUBLIC = ["tf_utils", "tf_test_utils", "module_utils", "trace_utils"]


def imported_parts(path):
  """Yields the part of the package that each import names, those inside functions too."""
  for node in ast.walk(ast.parse(path.read_text())):
    if isinstance(node, (ast.Import, ast.ImportFrom)):
      assert not getattr(node, "level", 0), f"{path} has a relative import"
      prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
      for alias in node.names:
        top, *rest = (prefix + alias.name).split(".")
        assert [top, *rest[:2]] != ["iree", "tf", "support"], f"{path} imports the predecessor"
        if top == PACKAGE.name and rest:
          yield rest[0]


def test_every_folder_is_a_layer():
  assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_before_it(layer):
  allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__"}
  for path in (PACKAGE / layer).rglob("*.py"):
    assert set(imported_parts(path)) <= allowed, path


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_defines_nothing_and_has_all_that_it_lists(name):
  body = ast.parse((PACKAGE / f"{name}.py").read_text()).body
  assert not [node for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
  module = importlib.import_module(f"{PACKAGE.name}.{name}")
  assert [listed for listed in module.__all__ if not hasattr(module, listed)] == []
