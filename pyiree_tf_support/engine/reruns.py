"""Telling a true rerun of a comparison from another one, which must not replace its failure."""

import hashlib
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.reports import results
from pyiree_tf_support.support.settings import VERDICT_FLAGS, Settings
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure

# An older release's failure must keep its hash, so a newer flag counts only when it is set.
_NEWER_FLAGS = ("static_shapes",)
_FLAGS = (*(name for name in VERDICT_FLAGS if name not in _NEWER_FLAGS), "compile_only")


def request_of(test: str, reference: Trace | str, settings: Settings) -> str:
  """Hashes what was asked. The model is left out, so that mending it and running again counts."""
  asked = [test, [getattr(settings, name) for name in _FLAGS], settings.flags_of_the_test]
  asked += [name for name in _NEWER_FLAGS if getattr(settings, name)]
  digest = hashlib.sha256(repr(asked).encode())
  if isinstance(reference, str):
    digest.update(reference.encode())
  for call in () if isinstance(reference, str) else reference:
    values = structure.walk((call.inputs, call.kwargs))
    inputs = [(path, described(leaf)) for path, leaf in values]
    digest.update(repr((call.method, call.get_tolerances(), call.reinitialized, inputs)).encode())
  return digest.hexdigest()[:16]


def described(leaf: Any) -> object:
  if not isinstance(leaf, np.ndarray):
    return re.sub(r" at 0x[0-9a-f]+", "", repr(leaf))  # An address is new in each run.
  if dtypes.is_string(leaf.dtype):
    return leaf.tolist()
  return leaf.shape, dtypes.dtype_name(leaf.dtype), zlib.crc32(dtypes.raw_bytes(leaf).data)


def holds_other_failure(result: Path, request: str | None, backends: Collection[str]) -> bool:
  """Whether a stored result is a failure that a run of `request` on `backends` does not repeat."""
  try:
    stored = results.load(result)
  except FileNotFoundError:
    return False
  except results.ResultFormatError:
    return True  # It could be one.
  failed = {name for name, outcome in stored.items() if not outcome}
  return not stored and not (request and stored.request == request and failed <= set(backends))
