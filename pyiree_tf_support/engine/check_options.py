"""What a check is to call."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.engine.shipped_files import FileOptions
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance


@dataclasses.dataclass(frozen=True)
class CheckOptions:
  """Each field is the option of `pyiree-tf check` that has its name."""

  model: str
  custom_objects: Sequence[str] = ()
  allow_code: bool = False
  method: Sequence[str] = ()
  input: Sequence[str] = ()
  trace: Path | None = None
  shape: Sequence[str] = ()
  range: Sequence[str] = ()
  edge_values: bool = False
  rounds: int | None = None
  tolerance: Tolerance = BY_DTYPE
  program: Sequence[Path] = ()
  file_options: FileOptions = FileOptions()

  def __post_init__(self) -> None:
    generating = [name for name in ("shape", "range", "edge_values") if getattr(self, name)]
    ways = [name for name in ("input", "trace") if getattr(self, name)] + generating[:1]
    ways += ["method"] * bool(self.trace and self.method)
    if len(ways) > 1:
      raise UsageError(f"--{ways[0]} and --{ways[1]} each choose the calls. Leave one of them out.")
