"""Messages over a byte stream. Large arrays travel beside the pickle, without a copy.

A message is a header, the size of each large buffer, the pickle, and then those buffers. The two
ends may have different releases of numpy.
"""

import io
import operator
import pickle
import struct
import time
from collections.abc import Sequence
from typing import Any, Protocol, Union

# It opens each message, so that other bytes are never taken for a size.
_MARK = b"\0msg"
# The mark, the pickle's size in bytes, and the number of large buffers.
_HEADER = struct.Struct("!4sQI")
# Each buffer's size is one unsigned 64-bit number.
_BYTES_IN_A_SIZE = 8
# From this many bytes, an array is worth system calls of its own to save copying it. A judgement.
_LARGE_BYTES = 1 << 16
# In seconds. A timeout of zero would make a socket non-blocking, and raise another error.
_SHORTEST_TIMEOUT = 1e-6

Bytes = Union[bytes, bytearray, memoryview]  # noqa: UP007 A far side may have Python 3.9.


class ByteStream(Protocol):
  """The methods of a socket that a stream must have."""

  def sendall(self, data: Bytes, /) -> None: ...

  def recv(self, size: int, /) -> bytes: ...

  def recv_into(self, buffer: memoryview, /) -> int: ...

  def settimeout(self, seconds: float, /) -> None: ...

  def close(self) -> None: ...


class _PortablePickler(pickle.Pickler):
  """Pickles numpy's arrays and scalars by its public names alone.

  Numpy's own pickles call private functions, which differ between numpy 1 and 2.
  """

  def reducer_override(self, value: Any) -> Any:
    if type(value).__module__ != "numpy":
      return NotImplemented
    import numpy as np  # Not at the top: a far side sets the environment before numpy loads.

    if isinstance(value, np.generic):
      return operator.getitem, (np.asarray(value), ())
    if not isinstance(value, np.ndarray):
      return NotImplemented
    if value.dtype.kind in "OT":  # Objects, and numpy 2's strings: the bytes are only pointers.
      return _array_of_objects, (value.ravel().tolist(), value.shape)
    if value.dtype.hasobject:  # So are those of a record that holds an object.
      return NotImplemented
    content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    return np.ndarray, (value.shape, value.dtype, pickle.PickleBuffer(content.data))


def _array_of_objects(items: list[object], shape: tuple[int, ...]) -> object:
  import numpy as np

  return np.fromiter(items, object, len(items)).reshape(shape)


class Channel:
  """One end of a stream of messages.

  A `deadline` is a time on `time.monotonic`, after which waiting raises `TimeoutError`. Once the
  other side has gone, each method raises `EOFError` or another `OSError`.
  """

  def __init__(self, stream: ByteStream) -> None:
    self._stream = stream
    self._unread = memoryview(b"")  # Taken from the stream, and not yet asked for.

  def send(self, message: object, deadline: float | None = None) -> None:
    """Pickles a message and sends it, with each large array as a buffer of its own."""
    large_buffers: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
      data = buffer.raw()
      if data.nbytes < _LARGE_BYTES:
        return True
      large_buffers.append(data)
      return False

    body = io.BytesIO()
    _PortablePickler(body, protocol=5, buffer_callback=keep_inline).dump(message)
    self.send_pickled(body.getvalue(), large_buffers, deadline)

  def receive(self, deadline: float | None = None) -> Any:
    """Returns the next message.

    One that needs a package which this Python lacks, as a bfloat16 array needs `ml_dtypes`, raises
    `ImportError`. The messages after it can still be received.
    """
    body, large_buffers = self.receive_pickled(deadline)
    return pickle.loads(body, buffers=large_buffers)

  def send_pickled(
    self, body: Bytes, large_buffers: Sequence[Bytes], deadline: float | None = None
  ) -> None:
    header = _HEADER.pack(_MARK, len(body), len(large_buffers))
    if large_buffers:
      sizes = [len(buffer) for buffer in large_buffers]
      header += struct.pack(f"!{len(sizes)}Q", *sizes)
    for part in (header + body, *large_buffers):
      self._wait_no_longer_than(deadline)
      self._stream.sendall(part)

  def receive_pickled(self, deadline: float | None = None) -> tuple[Bytes, list[bytearray]]:
    """Returns a message unopened, as `send_pickled` takes it."""
    mark, body_size, buffer_count = _HEADER.unpack(self.read(_HEADER.size, deadline))
    if mark != _MARK:
      raise ConnectionError("the stream holds something other than a message")
    sizes: tuple[int, ...] = ()
    if buffer_count:
      packed_sizes = self.read(buffer_count * _BYTES_IN_A_SIZE, deadline)
      sizes = struct.unpack(f"!{buffer_count}Q", packed_sizes)
    body = self.read(body_size, deadline)
    return body, [self.read(size, deadline) for size in sizes]

  def read(self, size: int, deadline: float | None) -> bytearray:
    """Returns exactly `size` bytes of the stream."""
    data = bytearray(size)
    remaining = memoryview(data)
    while remaining:
      count = self._read_some(remaining, deadline)
      if not count:
        raise EOFError
      remaining = remaining[count:]
    return data

  def _read_some(self, destination: memoryview, deadline: float | None) -> int:
    """Fills the start of `destination`, and returns the number of bytes: 0 if the stream ended."""
    if not self._unread:
      self._wait_no_longer_than(deadline)
      if len(destination) >= _LARGE_BYTES:  # Read straight into it, to save a copy.
        return self._stream.recv_into(destination)
      # One read usually brings a small message whole, header and all.
      self._unread = memoryview(self._stream.recv(_LARGE_BYTES))
    count = min(len(destination), len(self._unread))
    destination[:count] = self._unread[:count]
    self._unread = self._unread[count:]
    return count

  def _wait_no_longer_than(self, deadline: float | None) -> None:
    if deadline is not None:
      self._stream.settimeout(max(deadline - time.monotonic(), _SHORTEST_TIMEOUT))
