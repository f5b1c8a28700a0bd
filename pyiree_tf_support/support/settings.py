"""Everything that the flags decide, as one object."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError

IREE_IMPORTS = ("auto", "saved_model", "xla")
# The flags that can change whether a backend passes, other than the timeouts.
VERDICT_FLAGS = (
  "reference_backend",
  "reference_device",
  "seed",
  "iree_import",
  "iree_compiler_flags",
  "accept_rounding",
  "static_shapes",
)
# Numpy's global generator takes a seed of 32 bits.
_SEED_LIMIT = 2**32
_MUST_BE_POSITIVE = (
  "compile_timeout",
  "run_timeout",
  "diagnosis_timeout",
  "compile_cache_mb",
  "diagnosis_memory_mb",
)


def _flag(default: Any, help_text: str) -> Any:
  return dataclasses.field(default=default, metadata={"help": help_text})


@dataclasses.dataclass(frozen=True)
class Settings:
  """The options of a run. Each field but the last is the flag of the same name.

  Attributes:
    flags_of_the_test: The name and value of each flag that a test file defined and was given.
  """

  reference_backend: str = _flag("tf", "The backend whose answers count as right.")
  reference_device: str = _flag(
    "CPU:0", "Where tf and tf_eager run, such as GPU:0. By default, the CPU."
  )
  target_backends: tuple[str, ...] | None = _flag(
    None, "The backends to check, with commas between them. By default, all that can run here."
  )
  artifacts_dir: str | None = _flag(None, "Where to save traces, programs and logs.")
  summarize: bool = _flag(True, "Show only the edges of large arrays in log.txt.")
  folder_for_each_call: bool = _flag(
    False, "Give each call of a long trace its own folder and flagfile, as a short trace has."
  )
  log_all_traces: bool = _flag(False, "Print every trace.")
  seed: int = _flag(0, "Seeds the random inputs of trace functions. Weights stay the same.")

  static_shapes: bool = _flag(
    False, "Compile each method for the shapes that it is called with, and not for any size."
  )
  iree_import: str = _flag("auto", "The route into IREE: auto, saved_model or xla.")
  iree_compiler_flags: tuple[str, ...] = _flag(
    (), "More flags for iree-compile, separated by spaces."
  )
  compile_only: bool = _flag(
    False, "Compile for the targets without running them, and skip the test."
  )
  compile_timeout: float = _flag(600.0, "The seconds that one compile may take.")
  run_timeout: float = _flag(60.0, "The seconds that one call may take in a worker.")
  keep_saved_model: bool = _flag(False, "Keep a copy of the SavedModel beside each IREE program.")
  capture_crash_reproducer: bool = _flag(True, "Keep the input on which the compiler crashed.")

  compile_cache: bool = _flag(True, "Keep compiled programs on disk between runs.")
  compile_cache_dir: str | None = _flag(
    None, "The cache's folder. By default, $PYIREE_TF_CACHE_DIR."
  )
  compile_cache_mb: int = _flag(4096, "The megabytes that the cache may hold.")

  known_failures: str | None = _flag(
    None, "A file to use in place of the test's own known_failures.txt."
  )
  ignore_known_failures: bool = _flag(False, "Run as if no failure had been declared.")
  update_known_failures: bool = _flag(False, "Rewrite the known-failure file from this run.")

  diagnose: bool = _flag(True, "After a failure, look for its cause and write a reproducer.")
  diagnosis_timeout: float = _flag(120.0, "The processor seconds that one diagnosis may use.")
  diagnosis_memory_mb: int = _flag(2048, "The megabytes of tensors that a diagnosis may hold.")
  accept_rounding: bool = _flag(False, "Pass a mismatch that rounding explains.")

  dump_ops: str | None = _flag(
    None, "Dump each op that TensorFlow runs, in a mode such as CONCISE_HEALTH."
  )
  dump_op_regex: str | None = _flag(None, "Dump only ops whose type starts with a match.")
  dump_tensor_dtypes: Sequence[str] | None = _flag(None, "Dump only outputs of these dtypes.")
  dump_circular_buffer_size: int = _flag(-1, "Keep only this many of the last dumped records.")

  benchmark: bool = _flag(False, "Time each call on each backend, on the same number of threads.")
  timeline: str | None = _flag(None, "Write the whole run to this file, for Perfetto.")
  report: str | None = _flag(None, "Add the results to this HTML page, which is made if need be.")
  show_samples: bool = _flag(
    False, "Show a validation's worst samples on the page, which then holds some of your data."
  )

  flags_of_the_test: tuple[tuple[str, str], ...] = ()

  def __post_init__(self) -> None:
    for name in _MUST_BE_POSITIVE:
      value = getattr(self, name)
      if not 0 < value < math.inf:
        raise ValueError(f"--{name} must be a number above zero, not {value}.")
    if not 0 <= self.seed < _SEED_LIMIT:
      raise ValueError(f"--seed must be from 0 to {_SEED_LIMIT - 1}, not {self.seed}.")
    if self.iree_import not in IREE_IMPORTS:
      route = corrections.nearest(str(self.iree_import), IREE_IMPORTS)
      raise UsageError(
        f"--iree_import must be one of {', '.join(IREE_IMPORTS)}, not {self.iree_import!r}."
      ).fixed_by(corrections.respelt(self.iree_import, route, "iree_import"))

  def compile_key(self) -> tuple[object, ...]:
    """The settings that a compiled module cannot change without compiling again."""
    return (self.iree_import, self.iree_compiler_flags, self.keep_saved_model, self.static_shapes)


class FlagDefinition(NamedTuple):
  """A flag's kind, as in absl's `DEFINE_<kind>`, and its help."""

  kind: str
  help: str


_KIND_BY_DEFAULT = {bool: "bool", int: "integer", float: "float", tuple: "multi_string"}


def _definition(field: dataclasses.Field[Any]) -> FlagDefinition:
  """Returns the flag for a field of `Settings`. The default's type, or the field's, is its kind."""
  if type(field.default) in _KIND_BY_DEFAULT:
    kind = _KIND_BY_DEFAULT[type(field.default)]
  elif field.type in (str, str | None):
    kind = "string"
  else:
    kind = "list"
  return FlagDefinition(kind, field.metadata["help"])


# Every flag by its name. Reading this defines none.
FLAGS = {
  **{field.name: _definition(field) for field in dataclasses.fields(Settings) if field.metadata},
  "override_backends": FlagDefinition("list", "The older name of --target_backends."),
  "debug_dir": FlagDefinition("string", "The older name of --artifacts_dir."),
  "get_saved_model": FlagDefinition("bool", "Accepted for older tests. It changes nothing."),
}


def backend_names(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
  """Reads a list of backends, whatever its spaces, letter case and stray commas."""
  if value is None:
    return None
  joined = value if isinstance(value, str) else ",".join(value)
  return tuple(joined.replace(",", " ").lower().split())
