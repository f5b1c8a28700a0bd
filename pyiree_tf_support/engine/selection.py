"""Which backends a comparison uses."""

import collections
import os
from collections.abc import Sequence

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.support.settings import Settings, backend_names


class UnavailableBackendError(ValueError, RuntimeError):
  """A backend was asked for by name, and this machine cannot run it."""


def require(name: str, advice: str) -> None:
  if reason := registry.lookup(name).unavailable_reason():
    raise UnavailableBackendError(f"Cannot run {name}: {reason}. {advice}")


def require_named(settings: Settings) -> None:
  """For a command. Call it once the model has loaded, since its file may register backends."""
  for name in settings.target_backends or ():
    require(name, "To run it elsewhere, use: pyiree-tf bundle")


def reference(settings: Settings) -> NamedBackend:
  require(settings.reference_backend, "Or choose another --reference_backend.")
  return NamedBackend.of(settings.reference_backend, f"{settings.reference_backend}_ref")


def targets(
  settings: Settings, files: Sequence[NamedBackend] = ()
) -> tuple[list[NamedBackend], dict[str, str]]:
  """Returns the targets, and the reason for each backend that is skipped."""
  if files:
    return [*files, *(targets(settings)[0] if settings.target_backends is not None else ())], {}
  if settings.target_backends is not None:
    if not settings.target_backends:
      raise ValueError("--target_backends is empty. Name a backend, or leave the flag out.")
    chosen = _with_ids(settings.target_backends)
    if not settings.compile_only:
      for name in settings.target_backends:
        require(name, "Or pass --compile_only, to compile for it without running.")
    return chosen, {}
  names = backend_names(os.environ.get("IREE_AVAILABLE_BACKENDS")) or [
    name for name, entry in registry.registrations().items() if entry.by_default
  ]
  if settings.compile_only:
    return _with_ids(names), {}
  reasons = {name: registry.lookup(name).unavailable_reason() for name in names}
  skipped = {name: reason for name, reason in reasons.items() if reason}
  return _with_ids([name for name in names if name not in skipped]), skipped


def _with_ids(names: Sequence[str]) -> list[NamedBackend]:
  """A name that is listed twice gets the ids `<name>_0` and `<name>_1`."""
  totals = collections.Counter(names)
  return [
    NamedBackend.of(name, f"{name}_{names[:position].count(name)}" if totals[name] > 1 else name)
    for position, name in enumerate(names)
  ]
