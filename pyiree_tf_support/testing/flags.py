"""The flags, and the settings that they add up to."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from absl import flags

from pyiree_tf_support.backends import settings
from pyiree_tf_support.backends.settings import IREE_IMPORTS, Settings

NAMES: list[str] = []


def _define(define: Callable[..., Any], name: str, help_text: str, **options: Any) -> None:
  NAMES.append(name)
  default = options.pop("default", getattr(Settings, name, None))
  # A test file may have a flag of the same name, such as --seed. The two are then one flag.
  if name not in flags.FLAGS:
    define(name=name, default=default, help=help_text, allow_override=True, **options)


_boolean, _float, _integer = flags.DEFINE_bool, flags.DEFINE_float, flags.DEFINE_integer
_list, _string = flags.DEFINE_list, flags.DEFINE_string

_define(_string, "reference_backend", "The backend whose answers count as right.")
_define(_list, "target_backends", "The backends to check. By default, all that can run here.")
_define(_string, "artifacts_dir", "Where to save traces, programs and logs.")
_define(_boolean, "summarize", "Show only the edges of large arrays in log.txt.")
_define(_boolean, "log_all_traces", "Print every trace.")
_define(_integer, "seed", "Seeds the random inputs of trace functions. Weights stay the same.")

_define(flags.DEFINE_enum, "iree_import", "The route into IREE.", enum_values=IREE_IMPORTS)
_define(
  flags.DEFINE_multi_string,
  "iree_compiler_flags",
  "More flags for iree-compile, separated by spaces.",
  default=None,
)
_define(
  _boolean, "compile_only", "Compile for the targets without running them, and skip the test."
)
_define(_float, "compile_timeout", "The seconds that one compile may take.")
_define(_float, "run_timeout", "The seconds that one call may take in a worker.")
_define(_boolean, "keep_saved_model", "Keep a copy of the SavedModel beside each IREE program.")
_define(_boolean, "capture_crash_reproducer", "Keep the input on which the compiler crashed.")

_define(_boolean, "compile_cache", "Keep compiled programs on disk between runs.")
_define(_string, "compile_cache_dir", "The cache's folder. By default, $PYIREE_TF_CACHE_DIR.")
_define(_integer, "compile_cache_mb", "The most that the cache may hold.")

_define(_string, "known_failures", "A file to use in place of the test's own known_failures.txt.")
_define(_boolean, "ignore_known_failures", "Run as if no failure had been declared.")
_define(_boolean, "update_known_failures", "Rewrite the known-failure file from this run.")

_define(_boolean, "diagnose", "After a failure, look for its cause and write a reproducer.")
_define(_float, "diagnosis_timeout", "The seconds that one diagnosis may take.")
_define(_integer, "diagnosis_memory_mb", "The megabytes of tensors that a diagnosis may hold.")
_define(_boolean, "accept_rounding", "Pass a mismatch that rounding explains.")

_define(_string, "dump_ops", "Dump each op that TensorFlow runs, in a mode such as CONCISE_HEALTH.")
_define(_string, "dump_op_regex", "Dump only ops whose type starts with a match.")
_define(_list, "dump_tensor_dtypes", "Dump only outputs of these dtypes.")
_define(_integer, "dump_circular_buffer_size", "Keep only this many of the last dumped records.")

_define(_boolean, "benchmark", "Time each call on each backend.")
_define(_string, "timeline", "Write the whole run to this file, for Perfetto.")
_define(_string, "report", "Add the results to this HTML page, which is made if need be.")

_define(_list, "override_backends", "The older name of --target_backends.")
_define(_string, "debug_dir", "The older name of --artifacts_dir.")
_define(_boolean, "get_saved_model", "Accepted for older tests. The SavedModel is always kept.")


def backend_names(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
  """Reads a list of backends, whatever its spaces, letter case and stray commas."""
  if value is None:
    return None
  joined = value if isinstance(value, str) else ",".join(value)
  return tuple(joined.replace(",", " ").lower().split())


def value(name: str) -> Any:
  """Returns a flag's value, which is its default while the flags are unparsed."""
  return flags.FLAGS[name].value


def current_settings() -> Settings:
  fields = {field.name: value(field.name) for field in dataclasses.fields(Settings)}
  from_environment = os.environ.get("IREE_OVERRIDE_BACKENDS") or None
  lists = (value("target_backends"), value("override_backends"), from_environment)
  fields["target_backends"] = backend_names(next((x for x in lists if x is not None), None))
  fields["reference_backend"] = fields["reference_backend"].strip().lower()
  fields["artifacts_dir"] = fields["artifacts_dir"] or value("debug_dir")
  fields["seed"] = int(fields["seed"] or 0)
  extra = fields["iree_compiler_flags"] or ()
  words = shlex.split(extra if isinstance(extra, str) else " ".join(extra))
  fields["iree_compiler_flags"] = tuple(words)
  return Settings(**fields)


settings.read_from(current_settings)
