"""Sound files as a model's input. No clip is ever padded, cut, mixed down or resampled."""

import collections
import contextlib
import dataclasses
import math
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyiree_tf_support.datasets import metadata_facts, notes
from pyiree_tf_support.datasets.dataset import Wanted, some_of
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  import soundfile

# An input's axis of up to this size holds channels, and not time. Surround sound has 8.
_MAX_CHANNELS = 8
# The most values in one clip, which is read whole: 1 GiB of floats, or 4.6 hours of mono at 16 kHz.
_MAX_VALUES = 1 << 28
# A file of floats may overshoot 1 a little, as after resampling. Past this, it has another scale.
_MAX_PEAK = 4.0
# What 1.0 is in 16 bits.
_INT16_SCALE = 32768
# A program that writes a `.wav` to a pipe cannot go back to put in its size, and claims about 2 GiB
# or more.
_UNKNOWN_SIZE = 0x7FFF0000
# The chunks of a `.wav` that are searched for its sound. Files have a handful before it.
_MAX_CHUNKS = 100
_OWN_WAY = "in a generator, and give file.py:name"


class _ClipHeader(NamedTuple):
  """What a file says of its sound. `length` counts the samples of one channel."""

  rate: int
  length: int
  channels: int


@dataclasses.dataclass(frozen=True)
class _ClipShape:
  """The clip that an input takes. A `length` or a number of `channels` of None is any.

  Attributes:
    rank: The number of axes, less a batch's. With None, mono has one and any other sound two.
    time_axis, channel_axis: Where those are. Any other axis has a size of 1.
  """

  length: int | None = None
  channels: int | None = None
  rank: int | None = None
  time_axis: int = 0
  channel_axis: int = 1

  def arranged(self, clip: np.ndarray) -> np.ndarray:
    """Takes a clip with a row for each moment and a column for each channel."""
    length, channels = clip.shape
    if self.rank in (None, 1):
      return clip[:, 0] if channels == 1 else clip
    sizes = [1] * (self.rank or 0)
    sizes[self.time_axis] = length
    sizes[self.channel_axis] = channels
    return (clip if self.time_axis < self.channel_axis else clip.T).reshape(sizes)


class SoundReader:
  """Reads clips for one input. Making one checks all the headers, so that no run stops half way."""

  def __init__(self, root: Path, files: Sequence[Path], reading: Reading) -> None:
    wanted = () if reading.is_for_a_loop else reading.wanted
    if len(wanted) > 1:
      raise UsageError(
        f"A clip is one input, but the model takes {len(wanted)}. If the others are its state, "
        "give your own loop over a clip with --run file.py:function. Or else give a .npz file."
      )
    self._takes_int16 = bool(wanted) and _takes_int16(wanted[0])
    self._shape = _clip_shape(wanted[0]) if wanted else _ClipShape()
    headers = _headers_of(root, files)
    rate = _only_rate(headers)
    _require_channels(headers, self._shape.channels)
    _require_length(headers, self._shape.length)
    reading.note(notes.SoundsRead(rate, as_int16=self._takes_int16))
    for metadata in reading.metadata:
      if metadata.sample_rate not in (None, rate):
        reading.note(metadata_facts.OtherSampleRate(metadata.file, metadata.sample_rate, rate))

  def read(self, path: Path) -> np.ndarray:
    """Returns a clip from -1 to 1, or in the whole range of int16 for an input of that type."""
    try:
      with _opened(path) as file:
        clip = file.read(dtype="float32", always_2d=True)
        if len(clip) < file.frames:
          raise ValueError("it is cut off")
      peak = np.abs(clip).max()
      if not peak <= _MAX_PEAK:  # Nor is NaN.
        raise ValueError(f"it has the value {peak:g}, and sound lies from -1 to 1")
    except ValueError as error:
      raise UsageError(f"Cannot read {path} ({error}). Save it again, or remove it.") from None
    if self._takes_int16:
      clip = np.clip(np.rint(clip * _INT16_SCALE), -_INT16_SCALE, _INT16_SCALE - 1).astype(np.int16)
    return self._shape.arranged(clip)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["soundfile.SoundFile"]:
  """Opens a file. If it turns out to be damaged, this raises `ValueError` with the cause."""
  try:
    import soundfile
  except ImportError:
    raise UsageError("Sound files need the package soundfile. Run: pip install soundfile") from None
  try:
    if not path.stat().st_size:
      raise ValueError("it is empty")
    with soundfile.SoundFile(os.fsencode(path)) as file:
      yield file
  except soundfile.LibsndfileError as error:
    raise ValueError(error.error_string.rstrip(".")) from None
  except OSError as error:
    raise ValueError(error.strerror) from None


def _headers_of(root: Path, files: Sequence[Path]) -> dict[str, _ClipHeader]:
  """Returns each file's header by its path below `root`, or raises for all that are damaged."""
  headers = {}
  damaged = []
  for path in files:
    name = str(path.relative_to(root))
    try:
      headers[name] = _header_of(path)
    except UsageError:
      raise
    except ValueError as error:
      damaged.append(f"{name} ({error})")
  if damaged:
    raise UsageError(
      f"Cannot read {text.count(len(damaged), 'file')} in {root}: {some_of(damaged)}. Save each "
      "again, or remove it."
    )
  return headers


def _header_of(path: Path) -> _ClipHeader:
  with _opened(path) as file:
    header = _ClipHeader(rate=file.samplerate, length=file.frames, channels=file.channels)
    if _is_cut_off(path):
      raise ValueError("it is cut off")
  if not header.length:
    raise ValueError("it has no sound")
  if header.length * header.channels > _MAX_VALUES:
    raise ValueError(f"it has over {_MAX_VALUES:,} values, or does not say how many")
  return header


def _is_cut_off(path: Path) -> bool:
  """Whether a `.wav` ends before its sound does. `soundfile` would take the rest for the whole."""
  with path.open("rb") as file:
    if file.read(12)[:4] != b"RIFF":
      return False
    for _ in range(_MAX_CHUNKS):
      head = file.read(8)
      if len(head) < 8:
        break
      kind, size = struct.unpack("<4sI", head)
      if kind == b"data":
        return path.stat().st_size - file.tell() < size < _UNKNOWN_SIZE
      file.seek(size + size % 2, os.SEEK_CUR)  # Each chunk starts at an even byte.
  return False


def _only_rate(headers: Mapping[str, _ClipHeader]) -> int:
  """Returns the sample rate, or raises if the clips have several."""
  counts = collections.Counter(header.rate for header in headers.values())
  usual, count = counts.most_common(1)[0]
  others = [f"{name} ({each.rate:,} Hz)" for name, each in headers.items() if each.rate != usual]
  if others:
    raise UsageError(
      f"The clips have mixed sample rates: {usual:,} Hz in {text.count(count, 'file')}, and "
      f"another in {some_of(others)}. Resample them to the rate that the model was trained on."
    )
  return usual


def _require_channels(headers: Mapping[str, _ClipHeader], wanted: int | None) -> None:
  if wanted is None:
    return
  others = [f"{name} ({h.channels})" for name, h in headers.items() if h.channels != wanted]
  if others:
    raise UsageError(
      f"The model takes {text.count(wanted, 'channel')}, and there is another number in "
      f"{text.count(len(others), 'clip')}: {some_of(others)}. Convert them as your app does, or do "
      f"that {_OWN_WAY}."
    )


def _require_length(headers: Mapping[str, _ClipHeader], wanted: int | None) -> None:
  if wanted is None:
    return
  others = [f"{name} ({h.length:,})" for name, h in headers.items() if h.length != wanted]
  if others:
    raise UsageError(
      f"The model takes a length of {wanted:,} samples, and there is another in "
      f"{text.count(len(others), 'clip')}: {some_of(others)}. Pad, cut or resample them as your "
      f"app does, or do that {_OWN_WAY}. If the model takes a clip piece by piece, give that loop "
      "with --run file.py:function."
    )


def _takes_int16(wanted: Wanted) -> bool:
  """Raises if the input takes neither int16 nor floats."""
  if wanted.dtype not in (None, "int16") and "float" not in str(wanted.dtype):
    raise UsageError(
      f"Sound is read as floats or as int16, and the model takes {wanted.dtype}. Convert the clips "
      f"{_OWN_WAY}."
    )
  return wanted.dtype == "int16"


def _clip_shape(wanted: Wanted) -> _ClipShape:
  """Tells from an input's sizes where its time and its channels are."""
  if wanted.shape is None:
    return _ClipShape()
  sizes = list(wanted.shape)
  is_time_by_channel = len(sizes) == 2 and sizes[1] in (1, 2)  # As `tf.audio.decode_wav` gives.
  if len(sizes) > 1 and not is_time_by_channel:
    del sizes[0]  # The batch.
  # Time is the longest axis: a fixed one that is too long for channels, or else an open one.
  by_length = sorted(range(len(sizes)), key=lambda axis: -(sizes[axis] or _MAX_CHANNELS + 0.5))
  others = [sizes[axis] for axis in by_length[1:]]
  channels = math.prod(size or 1 for size in others)
  if not sizes or channels > _MAX_CHANNELS or len(others) - others.count(1) > 1:
    raise UsageError(
      f"The model takes {list(wanted.shape)}, which is no waveform. If it takes features such as a "
      f"spectrogram, compute them {_OWN_WAY}, or in your own loop, and give --run file.py:function."
    )
  return _ClipShape(
    length=sizes[by_length[0]],
    channels=None if None in others else channels,
    rank=len(sizes),
    time_axis=by_length[0],
    channel_axis=by_length[1] if others else 1,
  )
