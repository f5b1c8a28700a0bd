"""Everything that the flags decide, as one object."""

import dataclasses
import math
from collections.abc import Callable, Sequence

IREE_IMPORTS = ("auto", "saved_model", "xla")


@dataclasses.dataclass(frozen=True)
class Settings:
  """Each field is the flag of the same name; `testing/flags.py` describes them."""

  reference_backend: str = "tf"
  reference_device: str = "CPU:0"
  target_backends: tuple[str, ...] | None = None
  artifacts_dir: str | None = None
  summarize: bool = True
  log_all_traces: bool = False
  seed: int = 0

  iree_import: str = "auto"
  iree_compiler_flags: tuple[str, ...] = ()
  compile_only: bool = False
  compile_timeout: float = 600.0
  run_timeout: float = 60.0
  keep_saved_model: bool = False
  capture_crash_reproducer: bool = True

  compile_cache: bool = True
  compile_cache_dir: str | None = None
  compile_cache_mb: int = 4096

  known_failures: str | None = None
  ignore_known_failures: bool = False
  update_known_failures: bool = False

  diagnose: bool = True
  diagnosis_timeout: float = 120.0
  diagnosis_memory_mb: int = 2048
  accept_rounding: bool = False

  dump_ops: str | None = None
  dump_op_regex: str | None = None
  dump_tensor_dtypes: Sequence[str] | None = None
  dump_circular_buffer_size: int = -1

  benchmark: bool = False
  timeline: str | None = None
  report: str | None = None

  def __post_init__(self) -> None:
    timeouts = ("compile_timeout", "run_timeout", "diagnosis_timeout")
    for name in (*timeouts, "compile_cache_mb", "diagnosis_memory_mb"):
      if not 0 < getattr(self, name) < math.inf:
        raise ValueError(f"--{name} must be a number above zero, not {getattr(self, name)}.")
    if not 0 <= self.seed < 2**32:
      raise ValueError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")
    if self.iree_import not in IREE_IMPORTS:
      raise ValueError(f"--iree_import must be one of {IREE_IMPORTS}, not {self.iree_import!r}.")

  def compile_key(self) -> tuple[object, ...]:
    """The settings that a compiled module cannot change without compiling again."""
    return (self.iree_import, self.iree_compiler_flags, self.keep_saved_model)


_source: Callable[[], Settings] = Settings


def read_from(source: Callable[[], Settings]) -> None:
  """Lets the layer that owns the flags serve classes that users construct with no settings."""
  global _source
  _source = source


def current() -> Settings:
  return _source()
