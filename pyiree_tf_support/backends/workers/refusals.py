"""Telling a tool's refusal of a model from every other exception."""

import contextlib
import re
import traceback
from collections.abc import Callable, Iterator

from pyiree_tf_support.support.errors import (
  BackendError,
  Stage,
  Status,
  is_machine_trouble,
  shorten,
  summarize_exception,
)

# What a bug in the calling code raises, or a machine that is out of something.
_NEVER_A_REFUSAL = (
  AttributeError,
  ImportError,
  LookupError,
  MemoryError,
  NameError,
  OSError,
  RecursionError,
)


@contextlib.contextmanager
def refusals(
  stage: Stage, summarize: Callable[[Exception], str] = summarize_exception
) -> Iterator[None]:
  """Turns what a tool raises about the model into `unsupported`. Wrap the tool's call alone."""
  try:
    yield
  except BackendError:
    raise
  except Exception as error:
    if (
      was_raised_by_us(error)
      or isinstance(error, _NEVER_A_REFUSAL)
      or is_machine_trouble(str(error))
    ):
      raise
    raise BackendError(Status.UNSUPPORTED, stage, summarize(error)) from error


def was_raised_by_us(error: BaseException) -> bool:
  *_, (frame, _) = traceback.walk_tb(error.__traceback__)
  return frame.f_globals.get("__name__", "").partition(".")[0] == __name__.partition(".")[0]


def line_that_matters(printed: str) -> str:
  """Finds the cause in what an MLIR tool has printed."""
  if target := re.search(r'custom_call.*?(?:call_target_name = "|@)([\w.]+)', printed):
    return f"cannot compile the custom call {target[1]}"
  errors = re.findall(r"error: (.*)", printed)
  # The first error often blames a missing input type, and the cause comes after it.
  causes = [error for error in errors if "--iree-input-type" not in error]
  causes = causes or re.findall(r"note: (.*)", printed) or errors
  lines = causes or [line for line in printed.splitlines() if line.strip()] or ["no message"]
  return shorten(re.sub(r"( that was explicitly marked illegal|: %\d+ = ).*", "", lines[0]), 200)
