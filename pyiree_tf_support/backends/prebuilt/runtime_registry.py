"""The runtimes that a user's file can be run on, by name."""

import importlib.metadata
import inspect
import re

from pyiree_tf_support.backends.litert_runtimes import names
from pyiree_tf_support.backends.runtimes.runtime import Runtime, pickled
from pyiree_tf_support.datasets import loading
from pyiree_tf_support.support import corrections, python_files
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.run import RUN

ENTRY_POINT_GROUP = "pyiree_tf_support.runtimes"
# LiteRT's interpreter for a `.tflite`, and IREE's runtime for a `.vmfb`.
DEFAULT = "cpu"
_FILE_FORM = re.compile(r".+\.py(:\w*)?")


class _Runtimes(dict[str, Runtime]):
  """The runtimes that this run has registered or loaded."""


def register_runtime(name: str, runtime: Runtime) -> None:
  """Adds a runtime for compiled files, or replaces one that was registered under the same name.

  Args:
    name: What `PrebuiltBackend(path, runtime=name)` calls it.
    runtime: An instance of your subclass of `Runtime`.
  """
  name = name.strip().lower()
  if not re.fullmatch(r"\w[\w.-]*", name):
    raise ValueError(f"{name!r} cannot name a runtime. Use letters, digits, '_', '-' and '.'.")
  if name == DEFAULT:
    raise ValueError(f"{name} is a built-in runtime. Give yours a name of its own.")
  RUN.part(_Runtimes)[name] = _checked(runtime)


def is_in_a_file(name: str) -> bool:
  """Whether a runtime's name is `file.py:Name`, or that with the `Name` forgotten."""
  return bool(_FILE_FORM.fullmatch(name)) and name.lower() not in RUN.part(_Runtimes)


def canonical_name(name: str) -> str:
  """Returns a runtime's name as it is looked up and reported. Case matters only in a file's."""
  name = name.strip()
  return name if is_in_a_file(name) else name.lower()


def chosen(runtime: str | Runtime) -> Runtime | None:
  """Returns the runtime that a name or an instance stands for, or None for the default."""
  if not isinstance(runtime, str):
    return _checked(runtime)
  name = canonical_name(runtime)
  if name == DEFAULT:
    return None
  if is_in_a_file(name):
    return _from_file(name)
  registered = RUN.part(_Runtimes)
  if name not in registered:
    registered[name] = _loaded(name)
  return registered[name]


def _checked(runtime: object) -> Runtime:
  """Returns the runtime, or raises for a mistake in it.

  Such a mistake would otherwise show only in a worker, as the file's failure.
  """
  if not isinstance(runtime, Runtime):
    raise TypeError(f"A runtime must be an instance of module_utils.Runtime, not {runtime!r}.")
  subclass = type(runtime)
  runs_by_load_and_call = subclass.make_program is Runtime.make_program
  if runs_by_load_and_call and (subclass.load is Runtime.load or subclass.call is Runtime.call):
    raise TypeError(f"{subclass.__name__} must implement both load and call.")
  pickled(runtime)  # Raises if it cannot be sent to a worker.
  return runtime


def _from_file(given: str) -> Runtime:
  """Returns the runtime that `file.py:Name` is, or that it returns when it is called."""
  path, name = loading.path_and_name(given)
  if not path.is_file():
    raise UsageError(f"{path} does not exist. Give your runtime as file.py:Class.").fixed_by(
      corrections.for_path(path)
    )
  if not name:
    raise UsageError(f"Say which class of {path} is the runtime, as in {path}:Npu.")
  with loading.running_users_code(path, name):
    found = python_files.take_importable(path.absolute(), name)
    if not callable(found) or isinstance(found, Runtime):
      return _checked(found)
    try:
      inspect.signature(found).bind()
    except TypeError:
      raise UsageError(
        f"{given} needs arguments. Add a line such as `mine = {name}(...)` to the file, and give "
        f"{path}:mine."
      ) from None
    return _checked(found())


def _loaded(name: str) -> Runtime:
  """Returns a package's runtime of this name, or else the library's own.

  Only that one entry point is loaded, so a package's code runs only when its runtime is asked for.
  """
  found = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
  entry_points = {entry_point.name.lower(): entry_point for entry_point in found}
  if name not in entry_points and names.is_built_in(name):
    return names.built_in(name)
  if name not in entry_points:
    known = list(dict.fromkeys([DEFAULT, *names.NAMES, *RUN.part(_Runtimes), *entry_points]))
    nearest = corrections.nearest(name, known)
    hint = corrections.hint(nearest)
    raise UsageError(
      f"There is no runtime {name!r}.{hint} The runtimes are {', '.join(known)}, and releases, "
      "such as tflite-runtime==2.14.0. Give one of your own as file.py:Class."
    ).fixed_by(corrections.respelt(name, nearest, "runtime"))
  try:
    loaded = entry_points[name].load()
    return _checked(loaded if isinstance(loaded, Runtime) else loaded())
  except Exception as error:  # A package's import can raise anything.
    source = entry_points[name].value
    raise UsageError(f"Cannot load the runtime {name} from {source}: {error!r}") from error
