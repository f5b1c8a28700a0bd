"""Telling a tool's refusal of a model from every other exception."""

import contextlib
import traceback
from collections.abc import Callable, Iterator

from pyiree_tf_support.support.errors import (
  BackendError,
  Stage,
  Status,
  is_machine_trouble,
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
