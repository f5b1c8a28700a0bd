"""The flags for `iree-compile`: this library's defaults, which yield to the user's own."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


class TargetDevice(NamedTuple):
  """What the compiler calls a target's device, and the runtime's driver for it."""

  in_compiler: str
  driver: str


DEVICES = {
  "llvm-cpu": TargetDevice("local", "local-task"),
  "vmvx": TargetDevice("local", "local-task"),
  "vulkan-spirv": TargetDevice("vulkan", "vulkan"),
  "cuda": TargetDevice("cuda", "cuda"),
  "rocm": TargetDevice("hip", "hip"),
  "metal-spirv": TargetDevice("metal", "metal"),
  "webgpu-spirv": TargetDevice("webgpu", "webgpu"),
}
_COMMON = (
  "--iree-input-type=stablehlo_xla",
  # By default float64 is computed as float32, in silence.
  "--iree-input-demote-f64-to-f32=false",
  "--mlir-print-op-on-diagnostic=false",
)
_BY_TARGET = {
  "llvm-cpu": ("--iree-llvmcpu-target-cpu=host",),
  # Without 8-bit and 16-bit types, the compiler gives wrong booleans, int16, float16 and bfloat16
  # in silence. A shader asks the device only for those that it uses.
  "vulkan-spirv": (
    "--iree-vulkan-target-features=spirv:v1.3,cap:Shader,cap:Int8,cap:StorageBuffer8BitAccess,"
    "cap:Int16,cap:Float16,cap:StorageBuffer16BitAccess,"
    "ext:SPV_KHR_8bit_storage,ext:SPV_KHR_16bit_storage,ext:SPV_KHR_storage_buffer_storage_class",
  ),
}
# Other flags with which a user makes the same choice as one of the defaults.
_SAME_CHOICE = {
  "iree-hal-target-device": ("iree-hal-target-backends",),
  "iree-hal-local-target-device-backends": ("iree-hal-target-backends",),
  "iree-llvmcpu-target-cpu": ("iree-llvmcpu-target-cpu-features", "iree-llvmcpu-target-triple"),
  "iree-vulkan-target-features": ("iree-vulkan-target",),
}
# A flag with one of these in its name has the compiler read, write or run something else.
_USES_THE_DISK = re.compile(r"dump|file|path|dir\b|librar|plugin|link|ptxas|substitute|metallib")


def driver_for(target: str) -> str:
  """Returns the runtime's driver for a target. One that is not known has its target's name."""
  return DEVICES[target].driver if target in DEVICES else target


def merged(targets: Sequence[str], *layers: Sequence[str]) -> list[str]:
  """Returns the default flags for these targets, followed by each layer of the user's flags.

  A flag replaces any of the same name in an earlier layer. A default is also dropped when the user
  makes the same choice with another flag.
  """
  given = {_name(flag) for layer in layers for flag in _expand_flagfiles(layer)}
  flags = [flag for flag in _defaults(targets) if not _is_overridden(flag, given)]
  for layer in layers:
    replaced = {_name(flag) for flag in layer if flag.startswith("-")}
    flags = [*(flag for flag in flags if _name(flag) not in replaced), *layer]
  return flags


def _is_overridden(default: str, given: set[str]) -> bool:
  """Whether the user's flags, by name, make the same choice as one of the defaults."""
  name = _name(default)
  return name in given or not given.isdisjoint(_SAME_CHOICE.get(name, ()))


def chooses_cpu(flags: Iterable[str]) -> bool:
  """Whether these flags name a CPU, or its features, to compile for."""
  names = {_name(flag) for flag in _expand_flagfiles(flags)}
  return not names.isdisjoint(("iree-llvmcpu-target-cpu", "iree-llvmcpu-target-cpu-features"))


def for_another_cpu(triple: str | None, given: Sequence[str]) -> list[str]:
  """Returns the flags for any CPU of an architecture, less those whose choice the user has made."""
  flags = [] if chooses_cpu(given) else ["--iree-llvmcpu-target-cpu=generic"]
  if triple and "iree-llvmcpu-target-triple" not in map(_name, _expand_flagfiles(given)):
    flags.append(f"--iree-llvmcpu-target-triple={triple}")
  return flags


def optimization_level(flags: Iterable[str]) -> str | None:
  """Returns the value of the last `--iree-opt-level`, such as `O3`, or None if there is none."""
  given = [
    flag.partition("=")[2] for flag in _expand_flagfiles(flags) if _name(flag) == "iree-opt-level"
  ]
  return given[-1] if given else None


def uses_the_disk(flags: Iterable[str]) -> bool:
  """Whether the result may depend on a file, or the compiler is asked to write one.

  It errs towards yes: any value that looks like a path counts, as does any flag whose name suggests
  one.
  """
  for flag in flags:
    value = flag.partition("=")[2] if flag.startswith("-") else flag
    words = re.findall(r"[^=,:;@\s{}()]+", value)
    names_a_file = os.sep in value or any(os.path.exists(word) for word in words)
    if names_a_file or _USES_THE_DISK.search(_name(flag)):
      return True
  return False


def _defaults(targets: Sequence[str]) -> Iterator[str]:
  if len(targets) == 1 and targets[0] in DEVICES:
    device = DEVICES[targets[0]].in_compiler
    yield f"--iree-hal-target-device={device}"
    if device == "local":
      yield f"--iree-hal-local-target-device-backends={targets[0]}"
  else:  # Only this flag makes one program for several targets, or knows a plugin's device.
    yield from (f"--iree-hal-target-backends={target}" for target in targets)
  yield from _COMMON
  for target in targets:
    yield from _BY_TARGET.get(target, ())


def _name(flag: str) -> str:
  """Returns a flag's bare name: `iree-opt-level` for `--iree-opt-level=O3`."""
  return flag.partition("=")[0].lstrip("-")


def _expand_flagfiles(flags: Iterable[str]) -> Iterator[str]:
  """Yields the flags, with those in an `@file` in its place."""
  for flag in flags:
    if flag.startswith("@") and os.path.isfile(flag[1:]):
      yield from shlex.split(Path(flag[1:]).read_text())
    else:
      yield flag
