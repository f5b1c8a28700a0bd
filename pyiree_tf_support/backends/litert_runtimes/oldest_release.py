"""The oldest release of TensorFlow Lite that can load a `.tflite`, from the file alone."""

import dataclasses
import os
import re
from collections.abc import Sequence

from pyiree_tf_support.backends.litert.flat_tables import DamagedFlatbuffer, FlatTable
from pyiree_tf_support.backends.litert.signatures import BufferField, ModelField, NamedIndexField
from pyiree_tf_support.backends.litert_runtimes import op_releases, op_uses
from pyiree_tf_support.backends.litert_runtimes.op_releases import as_numbers
from pyiree_tf_support.backends.litert_runtimes.op_uses import OpUse

_METADATA_NAME = "min_runtime_version"
# The converter gives it 16 bytes. This leaves room for other tools, and never reads weights.
_LONGEST_METADATA_BYTES = 64
# The version of FULLY_CONNECTED that first took per-channel weights with float inputs.
PER_CHANNEL_DENSE_VERSION = 12
# The oldest release that was seen to read constants that lie after the flatbuffer.
_READS_APPENDED_CONSTANTS = (2, 14, 0)


@dataclasses.dataclass(frozen=True)
class OldestRelease:
  """The oldest release that has all of a file's built-in ops.

  Attributes:
    version: In the numbers of TensorFlow and `tflite-runtime`, and not those of `ai-edge-litert`.
    op, op_version: An op that needs it. They are None if only the file's metadata asks for it.
  """

  version: str
  op: str | None = None
  op_version: int | None = None


def oldest_release(path: str | os.PathLike[str]) -> OldestRelease | None:
  """Returns the oldest release that a file needs, or None if that is not known.

  It is not known for a file that cannot be read, that has an op for which no release is recorded,
  or whose ops were changed by a tool that left their versions as they were.
  """
  try:
    with op_uses.opened(path) as model:
      uses = [use for use in op_uses.of_model(model) if use.is_built_in]
      recorded = _recorded_release(model)
      buffers = model.tables(ModelField.buffers)
      appends_constants = any(buffer.number(BufferField.size, "Q") for buffer in buffers)
  except (DamagedFlatbuffer, OSError):
    return None
  oldest = _latest_need(uses, recorded)
  if oldest and appends_constants and as_numbers(oldest.version) < _READS_APPENDED_CONSTANTS:
    return None
  return oldest


def _latest_need(uses: Sequence[OpUse], recorded: str | None) -> OldestRelease | None:
  """Returns the latest release that an op or the metadata asks for, or None if they cannot tell."""
  if any(_has_stale_version(use) for use in uses):
    return None
  if not all(use.first_release for use in uses):
    # Only a converter that is newer than our table can know more of such an op than we do.
    is_newer = recorded and as_numbers(recorded) > op_releases.newest_release()
    return OldestRelease(str(recorded)) if is_newer else None

  needs = [OldestRelease(str(use.first_release), use.name, use.version) for use in uses]
  if recorded:
    needs.append(OldestRelease(recorded))  # It comes last, so an op wins a tie.
  return max(needs, key=lambda need: as_numbers(need.version), default=None)


def _recorded_release(model: FlatTable) -> str | None:
  """Returns the release that the converter has written into the file's metadata, if any."""
  for entry in model.tables(ModelField.metadata):
    if entry.text(NamedIndexField.name) != _METADATA_NAME:
      continue
    buffer = model.tables(ModelField.buffers)[entry.number(NamedIndexField.index, "I")]
    if buffer.count(BufferField.data, "B") <= _LONGEST_METADATA_BYTES:
      text = bytes(buffer.numbers(BufferField.data, "B")).rstrip(b"\0")
      if re.fullmatch(rb"\d+\.\d+\.\d+", text):
        return text.decode()
  return None


def _has_stale_version(use: OpUse) -> bool:
  """Whether an op has weights that its version cannot take, as some quantisers leave it."""
  if use.name == "FULLY_CONNECTED" and use.is_per_channel_on_floats:
    return use.version < PER_CHANNEL_DENSE_VERSION
  has_signed_weights = any(each.dtype in ("int8", "int4", "int2") for each in use.weights)
  # The converter gives version 1 to a lookup in int8 too.
  return has_signed_weights and use.version == 1 and use.name != "EMBEDDING_LOOKUP"
