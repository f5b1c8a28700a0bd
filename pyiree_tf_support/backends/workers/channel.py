"""Messages over a socket. Large arrays travel beside the pickle, without a copy."""

import pickle
import socket
import struct
import time
from typing import Any

AHEAD = "ahead"  # A request that holds others. It is answered at once, and then each of them is.
_HEADER = struct.Struct("!QI")
_INLINE_BYTES = 1 << 16


class Channel:
  def __init__(self, connection: socket.socket) -> None:
    self._socket = connection
    self._unread = memoryview(b"")

  def close(self) -> None:
    self._socket.close()

  def send(self, message: Any, deadline: float | None = None) -> None:
    buffers: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
      small = buffer.raw().nbytes < _INLINE_BYTES
      if not small:
        buffers.append(buffer.raw())
      return small

    body = pickle.dumps(message, protocol=5, buffer_callback=keep_inline)
    sizes = struct.pack(f"!{len(buffers)}Q", *(buffer.nbytes for buffer in buffers))
    for part in (memoryview(_HEADER.pack(len(body), len(buffers)) + sizes + body), *buffers):
      self._limit(deadline)
      self._socket.sendall(part)

  def receive(self, deadline: float | None = None) -> Any:
    """Raises `EOFError` when the other side has gone, and `TimeoutError` at the deadline."""
    body_size, count = _HEADER.unpack(self._read(_HEADER.size, deadline))
    rest = self._read(8 * count + body_size, deadline)
    buffers = [self._read(size, deadline) for size in struct.unpack_from(f"!{count}Q", rest)]
    return pickle.loads(memoryview(rest)[8 * count :], buffers=buffers)

  def _read(self, size: int, deadline: float | None) -> bytearray:
    data = bytearray(size)
    remaining = memoryview(data)
    while remaining:
      if not self._unread:
        self._limit(deadline)
      if not self._unread and len(remaining) >= _INLINE_BYTES:
        received = self._socket.recv_into(remaining)
      else:  # One read usually brings a small message whole, header and all.
        self._unread = self._unread or memoryview(self._socket.recv(_INLINE_BYTES))
        received = min(len(remaining), len(self._unread))
        remaining[:received], self._unread = self._unread[:received], self._unread[received:]
      if not received:
        raise EOFError
      remaining = remaining[received:]
    return data

  def _limit(self, deadline: float | None) -> None:
    if deadline is not None:
      self._socket.settimeout(max(deadline - time.monotonic(), 1e-6))
