"""Reading what a runtime's native code prints, which is often its only account of what it did."""

import os
import sys
import tempfile
from typing import Self


class Printed:
  """A block whose stderr is read, and then passed on to the worker's log.

  Attributes:
    text: What was printed, once the block has ended in any way.
  """

  text = ""

  def __enter__(self) -> Self:
    sys.stderr.flush()
    self._file = tempfile.TemporaryFile()
    self._real_stderr = os.dup(2)
    os.dup2(self._file.fileno(), 2)
    return self

  def __exit__(self, *exception: object) -> None:
    sys.stderr.flush()
    os.dup2(self._real_stderr, 2)
    with self._file, open(self._real_stderr, "wb") as log:
      self._file.seek(0)
      content = self._file.read()
      log.write(content)
    self.text = content.decode(errors="replace")
