"""The flags, and the settings that they add up to."""

import dataclasses
import os
import shlex
from collections.abc import Iterable
from typing import Any

from absl import flags

from pyiree_tf_support.support import settings
from pyiree_tf_support.support.flag_table import FLAGS
from pyiree_tf_support.support.settings import IREE_IMPORTS, Settings

NAMES = list(FLAGS)
_TYPES: dict[str, Any] = {
  "bool": bool,
  "integer": (int, str),
  "float": (int, float),
  "string": str,
  "enum": str,
}


def _define() -> None:
  for name, (kind, help_text) in FLAGS.items():
    default = None if kind == "multi_string" else getattr(Settings, name, None)
    options = {"enum_values": IREE_IMPORTS} if kind == "enum" else {}
    # A test file may have a flag of the same name, such as --seed. The two are then one flag.
    if name not in flags.FLAGS:
      define = getattr(flags, f"DEFINE_{kind}")
      define(name=name, default=default, help=help_text, allow_override=True, **options)


_define()


def backend_names(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
  """Reads a list of backends, whatever its spaces, letter case and stray commas."""
  if value is None:
    return None
  joined = value if isinstance(value, str) else ",".join(value)
  return tuple(joined.replace(",", " ").lower().split())


def value(name: str) -> Any:
  """Returns a flag's value, which is its default while the flags are unparsed."""
  flag, (kind, help_text) = flags.FLAGS[name], FLAGS[name]
  if flag.help == help_text or _suits(name, kind, flag.value) or flag.value != flag.default:
    return flag.value
  return getattr(Settings, name, None)  # Another program's default, such as -1 for "no seed".


def _suits(name: str, kind: str, given: Any) -> bool:
  try:
    field: dict[str, Any] = {name: int(given) if kind == "integer" else given}
    Settings(**field if hasattr(Settings, name) else {})
  except (TypeError, ValueError):
    return False
  return isinstance(given, _TYPES.get(kind, (str, list, tuple)))


def given_by_the_test() -> list[tuple[str, str]]:
  """Returns the flags on the command line that a test file has defined, such as its --model."""
  return sorted(
    (flag.name, repr(flag.value))
    for module, defined in flags.FLAGS.flags_by_module_dict().items()
    if not module.startswith(("absl.", "tensorflow."))
    for flag in defined
    if flag.present and flag.name not in FLAGS
  )


def current_settings() -> Settings:
  fields = {field.name: value(field.name) for field in dataclasses.fields(Settings)}
  from_environment = os.environ.get("IREE_OVERRIDE_BACKENDS") or None
  lists = (value("target_backends"), value("override_backends"), from_environment)
  fields["target_backends"] = backend_names(next((x for x in lists if x is not None), None))
  fields["reference_backend"] = fields["reference_backend"].strip().lower()
  fields["artifacts_dir"] = fields["artifacts_dir"] or value("debug_dir")
  fields["seed"] = int(fields["seed"] or 0)
  extra = fields["iree_compiler_flags"] or ()
  words = shlex.split(extra if isinstance(extra, str) else " ".join(extra))
  fields["iree_compiler_flags"] = tuple(words)
  return Settings(**fields)


settings.read_from(current_settings)
