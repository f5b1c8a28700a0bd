"""Keeping TensorFlow off a GPU that it can see, while the workers still see it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# Or TensorFlow takes all of a GPU's memory as it starts, and leaves the workers none.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

CPU = "CPU:0"
_LISTS = ("list_logical_devices", "list_physical_devices", "get_visible_devices")


@contextlib.contextmanager
def as_if_there_were_no_gpu() -> Iterator[None]:
  """For building and tracing."""
  with no_gpu_listed(), tf.device(CPU) if tf.executing_eagerly() else contextlib.nullcontext():
    yield


@contextlib.contextmanager
def no_gpu_listed() -> Iterator[None]:
  """Keras asks for the devices, and with a GPU uses cuDNN's own ops, which no backend has."""
  originals = {name: getattr(tf.config, name) for name in _LISTS}
  try:
    for name, listing in originals.items():
      setattr(tf.config, name, _only_cpus(listing))
    yield
  finally:
    for name, listing in originals.items():
      setattr(tf.config, name, listing)


def _only_cpus(listing: Callable[..., Any]) -> Callable[..., Any]:
  return lambda *args, **kwargs: [
    device for device in listing(*args, **kwargs) if getattr(device, "device_type", None) == "CPU"
  ]


def require(device: str) -> None:
  """TensorFlow would move to another device in silence."""
  if device == CPU:
    return
  found = [each.name.removeprefix("/device:") for each in tf.config.list_logical_devices()]
  if _short_name(device) not in found:
    raise ValueError(
      f"TensorFlow sees no device {device}. Give --reference_device one of: {', '.join(found)}."
    )


@contextlib.contextmanager
def running_on(device: str) -> Iterator[None]:
  """TensorFloat-32 keeps 10 bits of a float32, which is no use in a reference."""
  was_on = tf.config.experimental.tensor_float_32_execution_enabled()
  tf.config.experimental.enable_tensor_float_32_execution(False)
  try:
    with tf.device(_short_name(device)):
      yield
  finally:
    tf.config.experimental.enable_tensor_float_32_execution(was_on)


def _short_name(device: str) -> str:
  kind, _, index = device.strip().upper().removeprefix("/").removeprefix("DEVICE:").partition(":")
  return f"{kind}:{index or 0}"
