"""The runtimes that a user's file can be run on, by name."""

import importlib.metadata
import re

from pyiree_tf_support.backends.litert_runtimes import names
from pyiree_tf_support.backends.runtimes.runtime import Runtime, pickled
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.run import RUN

ENTRY_POINT_GROUP = "pyiree_tf_support.runtimes"
# LiteRT's interpreter for a `.tflite`, and IREE's runtime for a `.vmfb`.
DEFAULT = "cpu"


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


def chosen(runtime: str | Runtime) -> Runtime | None:
  """Returns the runtime that a name or an instance stands for, or None for the default."""
  if not isinstance(runtime, str):
    return _checked(runtime)
  name = runtime.strip().lower()
  if name == DEFAULT:
    return None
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
      "such as tflite-runtime==2.14.0."
    ).fixed_by(corrections.respelt(name, nearest, "runtime"))
  try:
    loaded = entry_points[name].load()
    return _checked(loaded if isinstance(loaded, Runtime) else loaded())
  except Exception as error:  # A package's import can raise anything.
    source = entry_points[name].value
    raise UsageError(f"Cannot load the runtime {name} from {source}: {error!r}") from error
