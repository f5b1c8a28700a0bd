"""What a compiled file says of the samples that it takes, and of the classes that it gives."""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.datasets.pixel_scaling import PixelScaling


@dataclasses.dataclass(frozen=True)
class FileMetadata:
  """One file's own description. What it does not state is None or empty.

  Attributes:
    file: The file's name.
    functions: Those that it describes, if the file has others too.
    class_names: By each class's number.
    scaling: What pixels from 0 to 255 become for its only input.
    sample_rate: In hertz.
    flaws: Why each part that is left out could not be used.
  """

  file: str
  functions: Sequence[str] = ()
  class_names: tuple[str, ...] = ()
  scaling: PixelScaling | None = None
  sample_rate: int | None = None
  flaws: Sequence[str] = ()

  def describes(self, function: str) -> bool:
    return not self.functions or function in self.functions


def first_with_names(files: Sequence[FileMetadata]) -> FileMetadata | None:
  return next((each for each in files if each.class_names), None)
