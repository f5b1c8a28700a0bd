"""A compiled file as a Python script that needs only its runtime, for a bug tracker."""

import base64
import zlib
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue
from pyiree_tf_support.values import text

# A script with more elements than this, in all of its arrays, is too long to paste.
_MAX_ELEMENTS = 2000
# The same for the characters of a packed file, which take about as much room as those elements.
_MAX_PACKED = 4 * _MAX_ELEMENTS
_OF_A_FILE = """\
import base64, zlib
import numpy as np

content = zlib.decompress(base64.b64decode("{content}"))
inputs = [{inputs}]
{backend}
expected = {expected}
print("expected", expected, "got", got[{position}], sep="\\n")
assert got[{position}].shape == expected.shape
np.testing.assert_allclose(got[{position}], expected, rtol=0, atol={tolerance:g})
"""


class Unwritable(Exception):
  """The program is too large to read, or has what a script cannot say."""


class ArrayWriter:
  """Writes the arrays of one script. It raises `Unwritable` if it cannot."""

  def __init__(self) -> None:
    self._elements = 0

  def array(self, array: object) -> str:
    """Returns an expression for an array, and counts its elements towards the script's limit."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
      raise Unwritable
    self._elements += array.size
    if self._elements > _MAX_ELEMENTS:
      raise Unwritable
    return text.as_code(array)


def of_file(
  content: bytes, inputs: Sequence[np.ndarray], wrong: WrongValue, code: str
) -> str | None:
  """Returns a script that holds a compiled file, which `code` runs. None if that is too large."""
  packed = base64.b64encode(zlib.compress(content)).decode()
  if len(packed) > _MAX_PACKED or wrong.actual.shape != wrong.expected.shape:
    return None
  writer = ArrayWriter()
  try:
    given = [writer.array(array) for array in inputs]
    expected = writer.array(wrong.expected)
  except Unwritable:
    return None
  limit = float(np.broadcast_to(wrong.limit, wrong.expected.shape)[wrong.worst()])
  return _OF_A_FILE.format(
    content=packed,
    inputs=", ".join(given),
    backend=code.strip(),
    expected=expected,
    position=wrong.position,
    tolerance=limit,
  )
