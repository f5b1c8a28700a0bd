"""What a compiled file holds, told without running it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.datasets.file_metadata import FileMetadata

# Enough of a file's start to tell its kind. The mark of a zipped `.vmfb` ends at byte 39.
HEAD_BYTES = 40


class Tensor(NamedTuple):
  """An input or an output. A name, dtype, shape or size that is not known is None.

  Attributes:
    scale: For a quantised one, its scale and its zero point.
  """

  name: str | None
  dtype: str | None
  shape: Sequence[int | None] | None
  scale: tuple[float, int] | None = None

  @property
  def type(self) -> str:
    """Such as `float32[?,3]`."""
    if self.shape is None:
      sizes = "..."
    else:
      sizes = ",".join("?" if size is None else str(size) for size in self.shape)
    return f"{self.dtype or 'any'}[{sizes}]"


@dataclasses.dataclass(frozen=True)
class DeclaredFunction:
  """What one function of a file takes and returns.

  Attributes:
    is_quantized: The file stores some of its values with less precision than float32.
    order: Where the values have no names, whether an importer has put them in the order of a
      `signature` or of a `function`. None is the source's own order.
  """

  inputs: Sequence[Tensor]
  outputs: Sequence[Tensor]
  is_quantized: bool = False
  order: str | None = None

  @classmethod
  def from_fields(cls, fields: Mapping[str, Any]) -> "DeclaredFunction":
    """Takes the plain values that a worker sends, or that a `.pyiree_tf.json` file has."""
    return cls(
      inputs=[Tensor(*tensor) for tensor in fields["inputs"]],
      outputs=[Tensor(*tensor) for tensor in fields["outputs"]],
      is_quantized=bool(fields.get("quantized")),
      order=fields.get("order"),
    )


class CompiledFileReader:
  """Reads one kind of file, whichever runtime is to run it.

  Attributes:
    parser: The runtime whose package reads the file, or its ops and weights.
    needs_parser: Whether even `functions` needs that package.
    has_names: Whether a file names the inputs and outputs of its functions.
    shows_tensors: Whether it can also tell a file's ops, their tensors and their weights.
    how_to_declare: What to do about a file that declares no function.
  """

  parser: StorableRuntime
  needs_parser = False
  has_names = False
  shows_tensors = False
  how_to_declare = "Compile it again."

  def functions(self, path: Path, runtime: Runtime) -> dict[str, DeclaredFunction]:
    """Returns a file's functions by name, or raises `BackendError`.

    Args:
      runtime: What is to run the file. A reader that needs a worker may share this one's.
    """
    raise NotImplementedError

  def is_start(self, head: bytes) -> bool:
    """Whether a file of this kind starts with these bytes, of which there are `HEAD_BYTES`."""
    raise NotImplementedError

  def metadata(self, path: Path, name: str) -> FileMetadata | None:
    """Returns what a file says of its samples and classes. Messages call it `name`."""
    return None

  def for_weights(self, program: Program) -> Program:
    """Returns the same file as a program whose weights can be read. It is never called."""
    return program
