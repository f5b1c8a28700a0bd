"""The package's structure: imports go one way, and each thing has one home."""

import ast
import collections
import functools
import graphlib
import importlib
import inspect
import pathlib
import pkgutil
import re
import sys

import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils
from pyiree_tf_support.support import tf_internals

PACKAGE = pathlib.Path(__file__).parent.parent / "pyiree_tf_support"
LAYERS = ["support", "values", "traces", "op_dumps", "datasets", "models", "backends", "diagnosis"]
LAYERS += ["reports", "engine", "bundles", "hunting", "testing", "compat", "usage", "cli"]
# A folder of backends/ imports only those before it. Its own files are on top.
BACKEND_LAYERS = ["core", "building", "workers", "runtimes", "compiling"]
BACKEND_LAYERS += ["tensorflow", "iree", "litert", "litert_runtimes", "prebuilt", ""]
PUBLIC = ["tf_utils", "tf_test_utils", "module_utils", "trace_utils", "file_test_utils"]
TREES = {
  ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text())
  for path in PACKAGE.rglob("*.py")
}


def nodes(kind, outside=()):
  for module, tree in TREES.items():
    if not module.startswith(outside):
      yield from ((module, node) for node in ast.walk(tree) if isinstance(node, kind))


def imports(tree):
  """Yields each dotted name that is imported: lazily, only for typing, or by a worker's string."""
  for node in ast.walk(tree):
    if isinstance(node, (ast.Import, ast.ImportFrom)):
      assert not getattr(node, "level", 0), "imports are absolute"
      prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
      yield from (prefix + alias.name for alias in node.names)
    elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:\w+", str(node.value)):
      yield node.value.partition(":")[0]


def own_imports(tree):
  names = (n.removeprefix(f"{PACKAGE.name}.") for n in imports(tree) if n.startswith(PACKAGE.name))
  found = (name if name in TREES else name.rpartition(".")[0] for name in names)
  return {name for name in found if name in TREES}


def upward(graph):
  def rank(module):
    return LAYERS.index(top) if (top := module.partition(".")[0]) in LAYERS else len(LAYERS)

  return [(module, used) for module in graph for used in graph[module] if rank(used) > rank(module)]


GRAPH = {module: own_imports(tree) for module, tree in TREES.items()}


def test_every_folder_is_a_layer():
  assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_no_module_imports_a_later_layer():
  assert upward(GRAPH) == []


def test_no_imports_form_a_cycle():
  graphlib.TopologicalSorter(GRAPH).prepare()


def folder_of(module):
  return module.rpartition(".")[0]


def folder_graph(graph, layer):
  """Returns the folders that each folder of a layer imports. The layer's own files are one too."""
  folders = collections.defaultdict(set)
  for module, used in graph.items():
    if module.startswith(f"{layer}."):
      folders[folder_of(module)] |= {folder_of(each) for each in used} - {folder_of(module)}
  return folders


@pytest.mark.parametrize("layer", LAYERS)
def test_no_subfolders_form_a_cycle(layer):
  graphlib.TopologicalSorter(folder_graph(GRAPH, layer)).prepare()


def test_that_check_sees_a_cycle_that_no_files_form():
  graph = {"a.top": {"a.inner.first"}, "a.inner.second": {"a.base"}}
  graphlib.TopologicalSorter(graph).prepare()
  with pytest.raises(graphlib.CycleError):
    graphlib.TopologicalSorter(folder_graph(graph, "a")).prepare()


def test_the_subfolders_of_backends_are_layers():
  order = [f"backends.{name}".rstrip(".") for name in BACKEND_LAYERS]
  folders = folder_graph(GRAPH, "backends")
  assert set(folders) == set(order)
  for position, folder in enumerate(order):
    assert not folders[folder].intersection(order[position:]), folder


def test_a_backend_has_few_methods():
  members = [member for base in module_utils.Backend.__mro__ for member in vars(base).values()]
  kinds = (property, functools.cached_property, classmethod, staticmethod)
  assert len([m for m in members if inspect.isfunction(m) or isinstance(m, kinds)]) <= 12


def test_those_checks_see_a_lazy_import():
  lazy = own_imports(ast.parse("def f():\n  from pyiree_tf_support.traces.trace import Trace"))
  assert upward({"values.text": lazy}) == [("values.text", "traces.trace")]
  with pytest.raises(graphlib.CycleError):
    graphlib.TopologicalSorter({**GRAPH, "traces.call": lazy}).prepare()


def test_nothing_imports_the_predecessor():
  assert not [n for tree in TREES.values() for n in imports(tree) if n.startswith("iree.tf.")]


def test_only_the_backends_know_which_family_one_is():
  families = ("backends.iree.", "backends.litert.", "backends.tensorflow.")
  # The predecessor's helpers make a backend of a given family. Nothing else may even name one.
  makers = ("backends.", "testing.compiled_module", "compat.iree_bytes", "compat.tflite_bytes")
  users = {module for module in GRAPH if any(used.startswith(families) for used in GRAPH[module])}
  assert {module for module in users if not module.startswith(makers)} == {"module_utils"}
  for module, call in nodes(ast.Call, outside="backends."):
    if ast.unparse(call.func) in ("isinstance", "issubclass"):
      assert not re.search(r"\w+Backend\b", ast.unparse(call.args[1])), module


def test_the_command_line_stays_thin():
  assert sum(len(path.read_text().splitlines()) for path in PACKAGE.glob("cli/**/*.py")) < 1300


def test_the_help_and_the_corrections_do_none_of_the_work():
  used = {name for module in GRAPH if module.startswith("usage.") for name in GRAPH[module]}
  assert {name.partition(".")[0] for name in used} == {"support", "usage"}


def test_a_class_name_has_one_meaning():
  counts = collections.Counter(node.name for _, node in nodes(ast.ClassDef))
  # The predecessor gave this name to the test cases of two eras.
  assert {name for name, count in counts.items() if count > 1} == {"SavedModelTestCase"}


def test_what_lasts_for_the_process_is_in_the_one_run():
  assert not list(nodes(ast.Global))
  hooks = [m for m, tree in TREES.items() if "atexit" in imports(tree)]
  empty = re.compile(r"\w+(: .*)? = (\[\]|\{\}|set\(\)|.*\.(count|deque|Weak\w+)\(.*\))")
  held = [m for m, tree in TREES.items() if any(empty.fullmatch(ast.unparse(n)) for n in tree.body)]
  assert (hooks, held) == (["support.run"], ["hunting.ops"])  # That table is filled on import.


def test_tensorflows_private_interfaces_are_in_one_file():
  private = ("tensorflow.python", "tensorflow.core", "tensorflow.lite.python", "keras.src")
  users = {m for m, tree in TREES.items() if any(n.startswith(private) for n in imports(tree))}
  users |= {module for module, node in nodes(ast.Attribute) if node.attr == "__internal__"}
  assert users <= {"support.tf_internals"}


def missing():
  """Returns each private interface that the installed TensorFlow or Keras lacks."""
  lacking = []
  for path in (*tf_internals._NAMES.values(), tf_internals.DATASET_MODULE):
    try:
      pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
      lacking.append(path)
  tf.random.set_seed(0)
  variable, function = tf.Variable(0.0), tf.function(lambda: tf.zeros([])).get_concrete_function()
  owners = [
    (function.graph, [tf_internals.GRAPH_FUNCTIONS]),
    (function.outputs[0].op, [tf_internals.OP_ID]),
    (variable, [tf_internals.HANDLE]),
    (variable.handle, [tf_internals.HANDLE_DATA]),
    (tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0), [tf_internals.TABLE_HANDLE]),
    (tf_internals.eager_context(), [tf_internals.SEED, tf_internals.GENERATOR]),
    (function._delayed_rewrite_functions, [tf_internals.FUNCTION_ATTRS]),
    (tf.sin, [tf_internals.DISPATCHERS]),
    (tf.keras.Variable(0.0), [tf_internals.KERAS_VALUE]),
    (tf.keras.layers.Layer(), [tf_internals.KERAS_LAYERS]),
  ]
  return lacking + [
    f"{type(o).__name__}.{n}" for o, names in owners for n in names if not hasattr(o, n)
  ]


def test_each_of_those_interfaces_is_still_there(monkeypatch):
  assert missing() == []
  monkeypatch.delattr(sys.modules["tensorflow.python.ops.handle_data_util"], "copy_handle_data")
  monkeypatch.setattr(tf_internals, "SEED", "_moved")
  assert [name.rpartition(":")[2] for name in missing()] == [
    "copy_handle_data",
    "Context._moved",
  ]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_defines_nothing_and_has_all_that_it_lists(name):
  body = TREES[name].body
  assert not [node for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
  module = importlib.import_module(f"{PACKAGE.name}.{name}")
  assert [listed for listed in module.__all__ if not hasattr(module, listed)] == []
