"""The absl flags, and the settings that they add up to. Importing this defines them."""

import os
import shlex
from typing import Any

from absl import flags

from pyiree_tf_support.support.settings import FLAGS, IREE_IMPORTS, Settings, backend_names

_TYPES: dict[str, Any] = {"bool": bool, "integer": (int, str), "float": (int, float), "string": str}

for _name, (_kind, _help) in FLAGS.items():
  # A test file may have a flag of the same name, such as --seed. The two are then one flag.
  if _name == "iree_import" and _name not in flags.FLAGS:
    flags.DEFINE_enum(_name, Settings.iree_import, IREE_IMPORTS, _help, allow_override=True)
  elif _name not in flags.FLAGS:
    _default = None if _kind == "multi_string" else getattr(Settings, _name, None)
    getattr(flags, f"DEFINE_{_kind}")(_name, _default, _help, allow_override=True)


def value(name: str) -> Any:
  """Returns a flag's value, which is its default while the flags are unparsed."""
  flag, (kind, help_text) = flags.FLAGS[name], FLAGS[name]
  if flag.value != flag.default or flag.help == help_text or _suits(name, kind, flag.value):
    return flag.value
  return getattr(Settings, name, None)  # Another program's default, such as -1 for "no seed".


def _suits(name: str, kind: str, given: Any) -> bool:
  try:
    field: dict[str, Any] = {name: int(given) if kind == "integer" else given}
    Settings(**field if hasattr(Settings, name) else {})
  except (TypeError, ValueError):
    return False
  return isinstance(given, _TYPES.get(kind, (str, list, tuple)))


def current_settings(**overrides: Any) -> Settings:
  """Returns what the flags say. `overrides` are taken as if those flags had been given."""
  fields = {name: value(name) for name in FLAGS} | overrides
  from_environment = os.environ.get("IREE_OVERRIDE_BACKENDS") or None
  lists = (fields["target_backends"], fields["override_backends"], from_environment)
  extra = fields["iree_compiler_flags"] or ()
  fields.update(
    target_backends=backend_names(next((x for x in lists if x is not None), None)),
    reference_backend=fields["reference_backend"].strip().lower(),
    artifacts_dir=fields["artifacts_dir"] or fields["debug_dir"],
    seed=int(fields["seed"] or 0),
    iree_compiler_flags=tuple(shlex.split(extra if isinstance(extra, str) else " ".join(extra))),
    flags_of_the_test=tuple(sorted(_given_to_the_test())),
  )
  return Settings(**{name: given for name, given in fields.items() if hasattr(Settings, name)})


def _given_to_the_test() -> list[tuple[str, str]]:
  """Returns the flags on the command line that a test file has defined, such as its --model."""
  return [
    (flag.name, repr(flag.value))
    for module, defined in flags.FLAGS.flags_by_module_dict().items()
    if not module.startswith(("absl.", "tensorflow."))
    for flag in defined
    if flag.present and flag.name not in FLAGS
  ]
