"""What a user's runtime gets as `module_utils` in a far Python, which cannot load the real one."""


class FarRuntimeBase:
  """The part of `Runtime` that is used in a worker."""

  suffix = ".tflite"
  precision = "float32"

  def version(self) -> str:
    return type(self).__name__

  def unavailable_reason(self) -> str | None:
    return None


Runtime = FarRuntimeBase


def register_runtime(name: str, runtime: FarRuntimeBase) -> None:
  """Does nothing, since only the near side looks a runtime up."""
