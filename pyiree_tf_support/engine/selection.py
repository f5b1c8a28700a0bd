"""Which backends a comparison uses."""

import collections
import os
from collections.abc import Sequence

from pyiree_tf_support.backends import registry
from pyiree_tf_support.compat.compiled_module import BackendInfo
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.settings import Settings


class UnavailableBackendError(ValueError, RuntimeError):
  """A backend was asked for by name, and this machine cannot run it."""


def _require(name: str, advice: str) -> None:
  if reason := registry.lookup(name).unavailable_reason():
    raise UnavailableBackendError(f"Cannot run {name}: {reason}. {advice}")


def reference(settings: Settings) -> BackendInfo:
  _require(settings.reference_backend, "Or choose another --reference_backend.")
  return BackendInfo(settings.reference_backend, f"{settings.reference_backend}_ref")


def targets(settings: Settings) -> tuple[list[BackendInfo], dict[str, str]]:
  """Returns the targets, and the reason for each backend that is skipped."""
  if settings.target_backends is not None:
    if not settings.target_backends:
      raise ValueError("--target_backends is empty. Name a backend, or leave the flag out.")
    infos = _with_ids(settings.target_backends)
    if not settings.compile_only:
      for name in settings.target_backends:
        _require(name, "Or pass --compile_only, to compile for it without running.")
    return infos, {}
  names = flags.backend_names(os.environ.get("IREE_AVAILABLE_BACKENDS")) or [
    name for name, entry in registry.registrations().items() if entry.by_default
  ]
  if settings.compile_only:
    return _with_ids(names), {}
  reasons = {name: registry.lookup(name).unavailable_reason() for name in names}
  skipped = {name: reason for name, reason in reasons.items() if reason}
  return _with_ids([name for name in names if name not in skipped]), skipped


def _with_ids(names: Sequence[str]) -> list[BackendInfo]:
  """A name that is listed twice gets the ids `<name>_0` and `<name>_1`."""
  totals = collections.Counter(names)
  return [
    BackendInfo(name, f"{name}_{names[:position].count(name)}" if totals[name] > 1 else name)
    for position, name in enumerate(names)
  ]


def get_target_backends() -> list[BackendInfo]:
  """Returns the backends that `--target_backends` names, or else all that can run here."""
  return targets(flags.current_settings())[0]
