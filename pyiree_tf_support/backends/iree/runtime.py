"""IREE's runtime, as a worker uses it. It needs numpy and `iree-base-runtime` only."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyiree_tf_support.values import dtypes

try:
  # The binding alone loads in a fifth of the time that the package around it takes.
  from iree._runtime.libs import _runtime as rt
except ImportError:
  from iree.runtime import _binding as rt

_ELEMENT_TYPES = {
  "bool": "BOOL_8",
  "bfloat16": "BFLOAT_16",
  **{f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)},
  **{f"complex{bits}": f"COMPLEX_{bits}" for bits in (64, 128)},
  **{f"int{bits}": f"SINT_{bits}" for bits in (8, 16, 32, 64)},
  **{f"uint{bits}": f"UINT_{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPES = {int(getattr(rt.HalElementType, hal)): name for name, hal in _ELEMENT_TYPES.items()}
_SIGNLESS = {
  int(getattr(rt.HalElementType, f"INT_{bits}")): f"int{bits}" for bits in (8, 16, 32, 64)
}
# What the compiler's demotion and promotion flags make of an argument's type.
_CONVERTED_DTYPES = ("float16", "bfloat16", "float32", "int32", "uint32")
_DECLARED_TENSOR = r"%\w+: tensor<((?:[\d?]+x)*)(\w+(?:<\w+>)?)([^%]*)"
_BY_MLIR_TYPE = {mlir: name for name, mlir in dtypes.MLIR_TYPES.items()}
_OTHER_ARCHIVES = ("safetensors", "gguf")  # What IREE takes parameters from, besides an `.irpa`.
_HOST_DRIVERS = ("local-task", "local-sync")
# How many files stay loaded for later tests. It trades memory against reading them again.
_KEPT_MODULES = 8


class _OpenDevice(NamedTuple):
  """IREE's objects for one device."""

  instance: Any
  device: Any
  hal_module: Any


@functools.cache
def open_device(device: str) -> _OpenDevice:
  instance = rt.VmInstance()
  hal_device = rt.get_cached_hal_driver(device).create_device_by_uri(device)
  return _OpenDevice(instance, hal_device, rt.create_hal_module(instance, hal_device))


@functools.lru_cache(maxsize=_KEPT_MODULES)
def _load_as_of(path: str, stamp: tuple[int, ...], device: str) -> Any:
  with open(path, "rb") as file:
    return rt.VmModule.copy_buffer(open_device(device).instance, file.read())


def _load(path: str, device: str) -> Any:
  """Returns a file's module, which is read again if the file has changed."""
  status = os.stat(path)
  return _load_as_of(path, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns), device)


def parameter_index(paths: Sequence[str]) -> Any:
  """Opens archives of parameters. They are mapped into memory, and not read."""
  index = rt.ParameterIndex()
  for path in paths:
    suffix = path.rpartition(".")[2].lower()
    index.load(path, format=suffix if suffix in _OTHER_ARCHIVES else "irpa")
  return index


def parameters_module(instance: Any, parameters: Mapping[str, Sequence[str]]) -> Any:
  """Returns the module from which a compiled one gets its parameters, given archives by scope."""
  providers = [
    parameter_index(paths).create_provider(scope=scope) for scope, paths in parameters.items()
  ]
  return rt.create_io_parameters_module(instance, *providers)


def _raise_if_about_parameters(error: Exception) -> None:
  """Raises such an error of IREE's as an `OSError`, which blames the setup and not the file."""
  if cause := re.search(r"; ([^;]*); while invoking native function io_parameters", str(error)):
    raise OSError(f"the archives do not fit the file's parameters: {cause[1]}") from None


def _parse_tensors(declared: str) -> list[tuple[None, str | None, list[int | None]]]:
  """Returns `(None, dtype, shape)` for each value in a declaration. None is for the name.

  For example, `%x: tensor<?x3xf32>` gives `[(None, "float32", [None, 3])]`.
  """
  tensors = []
  for sizes, element, rest in re.findall(_DECLARED_TENSOR, declared):
    # The compiler drops an integer's sign from its type, and keeps it in an attribute.
    if re.search(rf"iree\.abi\.encoding = tensor<[\d?x]*u{element}>", rest):
      element = f"u{element}"
    shape = [None if size == "?" else int(size) for size in sizes.split("x")[:-1]]
    tensors.append((None, _BY_MLIR_TYPE.get(element), shape))
  return tensors


class IreeRuntime:
  """A compiled module with its own state.

  Args:
    output_dtypes: What each function should return. IREE's integers have no sign, so this alone
      tells uint32 from int32. Any other difference in type is left for the comparison to find.
    layouts: For a function that the file has under another name or in another order: that
      `function`, and the position there of each of its `inputs` and `outputs`.
    threads: For `local-task`. It holds only if this process has not yet opened the device.
    parameters: The paths of the archives for each scope.
  """

  def __init__(
    self,
    path: str,
    device: str,
    output_dtypes: Mapping[str, Sequence[str]],
    layouts: Mapping[str, Mapping[str, Any]] | None = None,
    threads: int | None = None,
    parameters: Mapping[str, Sequence[str]] | None = None,
  ) -> None:
    if threads:
      rt.parse_flags(f"--task_topology_group_count={threads}")
    self._layouts = layouts or {}
    instance, self._device, hal = open_device(device)
    self._on_host = device.startswith(_HOST_DRIVERS)
    self._module = _load(path, device)
    providers = [parameters_module(instance, parameters)] if parameters else []
    try:
      self._context = rt.VmContext(instance, [*providers, hal, self._module])
    except (ValueError, IndexError) as error:
      _raise_if_about_parameters(error)
      raise
    except RuntimeError as error:
      if built := re.search(r'INCOMPATIBLE.*?executable\.target<"(.*?)", "(.*?)"', str(error)):
        other = "CPU" if self._on_host and "cpu" in built[1] else "device"
        raise NotImplementedError(
          f"the file was built for another {other} ({built[1]}, {built[2]}), and this is {device} "
          f"on {os.uname().machine}. Run it there, or compile it for this one"
        ) from None
      raise
    self._output_dtypes = output_dtypes
    self._entries: dict[str, tuple[Any, list[str | None]]] = {}

  @staticmethod
  def probe(device: str) -> str | None:
    """Returns why the device cannot be opened. Drivers are listed even with no device present."""
    try:
      open_device(device)
    except (ValueError, RuntimeError) as error:
      return str(error)
    return None

  @staticmethod
  def missing_features(device: str) -> list[str]:
    """Returns the features that a Vulkan device says it lacks, such as `shaderFloat16`."""
    driver = rt.get_cached_hal_driver(device)
    devices, chosen = driver.query_available_devices(), device.partition("://")[2]
    named = [each for i, each in enumerate(devices) if chosen in (str(i), each["path"])]
    # IREE does not say which device is its default. So with none named, all must lack a feature.
    texts = [driver.dump_device_info(each["device_id"]) for each in named or devices]
    missing = [set(re.findall(r"(\w+)=no\b", text)) for text in texts]
    return sorted(set.intersection(*missing)) if missing else []

  @staticmethod
  def signatures(path: str) -> dict[str, Any]:
    """Returns the `inputs` and `outputs` of each function, as `(None, dtype, shape)`.

    `order` says whether the importer ordered those values as a `signature` or as a `function`.
    """
    module = _load(path, "local-sync")
    found: dict[str, Any] = {}
    for name in module.function_names:
      declaration = module.lookup_function(name).reflection.get("iree.abi.declaration", "")
      inputs, arrow, outputs = declaration.partition(") -> (")
      # Leave out asynchronous twins, functions with no declaration, and accessors of globals.
      if arrow and declaration.startswith("sync") and not name.startswith("global$"):
        found[name] = {"inputs": _parse_tensors(inputs), "outputs": _parse_tensors(outputs)}
    # The importer adds this when it takes a SavedModel's signatures, and not its functions.
    is_signature = found.pop("session_initializer", None) is not None
    for name, function in found.items():
      function["order"] = "signature" if is_signature or name == "serving_default" else "function"
    return found

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Runs a function. Inputs and results are in the source's order, whatever the file's is."""
    layout = self._layouts.get(function)
    if layout:
      inputs = [inputs[layout["inputs"].index(position)] for position in range(len(inputs))]
    if function not in self._entries:
      self._entries[function] = self._look_up(layout["function"] if layout else function)
    entry, declared = self._entries[function]
    results = rt.VmVariantList(1)
    try:
      self._context.invoke(entry, self._arguments(inputs, declared), results)
    except (ValueError, IndexError) as error:
      _raise_if_about_parameters(error)
      raise
    places = layout["outputs"] if layout else range(len(results))
    expected = dict(enumerate(self._output_dtypes.get(function, ())))
    return [
      self._to_host(results.get_as_object(place, rt.HalBufferView), expected.get(position))
      for position, place in enumerate(places)
    ]

  def _arguments(self, inputs: Sequence[np.ndarray], declared: Sequence[str | None]) -> Any:
    """Returns the inputs on the device, in the types that the compiler's flags have given them."""
    arguments = rt.VmVariantList(len(inputs))
    for position, array in enumerate(inputs):
      # If the declaration does not list every input, it cannot say which type is whose.
      wanted = declared[position] if len(declared) == len(inputs) else None
      is_64_bit = array.dtype.itemsize == 8
      if wanted in _CONVERTED_DTYPES and (dtypes.is_float(array.dtype) or is_64_bit):
        array = array.astype(dtypes.as_dtype(wanted), copy=False)
      arguments.push_ref(self._to_device(array))
    return arguments

  def _look_up(self, function: str) -> tuple[Any, list[str | None]]:
    """Returns a function, and the element type that it declares for each argument."""
    entry = self._module.lookup_function(function)
    if entry is None:
      raise ValueError(f"the compiled module has no function {function}")
    signature = entry.reflection.get("iree.abi.declaration", "").partition(") -> (")[0]
    return entry, [dtype for _, dtype, _ in _parse_tensors(signature)]

  def _to_device(self, array: np.ndarray) -> Any:
    # An empty array still needs a buffer.
    data = dtypes.raw_bytes(array) if array.size else np.zeros(4, np.uint8)
    buffer = self._device.allocator.allocate_buffer_copy(
      memory_type=rt.MemoryType.DEVICE_LOCAL,
      allowed_usage=rt.BufferUsage.DEFAULT,
      device=self._device,
      buffer=data,
    )
    element_type = getattr(rt.HalElementType, _ELEMENT_TYPES[dtypes.dtype_name(array.dtype)])
    return rt.HalBufferView(buffer, array.shape, element_type)

  def _to_host(self, view: Any, expected: str | None) -> np.ndarray:
    """Copies a result into a numpy array. `expected` names the dtype that it should have."""
    name = _DTYPES.get(int(view.element_type)) or _SIGNLESS[int(view.element_type)]
    # An integer with no sign is read as signed, unless the source returns it as unsigned.
    if int(view.element_type) in _SIGNLESS and expected == "u" + name:
      name = expected
    dtype, shape = dtypes.as_dtype(name), tuple(view.shape)
    if 0 in shape:
      return np.empty(shape, dtype)
    buffer = view.get_buffer() if self._on_host else self._download(view.get_buffer())
    data = buffer.map().asarray([view.byte_length], np.dtype(np.uint8))
    elements = data != 0 if name == "bool" else data.copy().view(dtype)
    return elements.reshape(shape)

  def _download(self, buffer: Any) -> Any:
    """Returns a copy of a device's buffer that the host can map.

    IREE's own `to_host` fails on some Vulkan drivers.
    """
    staging = self._device.allocator.allocate_buffer(
      memory_type=rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
      allowed_usage=rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED,
      allocation_size=buffer.byte_length(),
    )
    semaphore = self._device.create_semaphore(0)
    done = rt.HalFence.create_at(semaphore, 1)
    self._device.queue_copy(buffer, staging, rt.HalFence.create_at(semaphore, 0), done)
    done.wait()
    return staging
