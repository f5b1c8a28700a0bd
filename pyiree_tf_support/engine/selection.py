"""Which backends a comparison uses."""

import collections
import os
from collections.abc import Sequence
from typing import NamedTuple

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.support.settings import Settings, backend_names


class UnavailableBackendError(ValueError, RuntimeError):
  """A backend was asked for by name, and this machine cannot run it."""


class ChosenTargets(NamedTuple):
  """The backends to compare with the reference, and the reason for each one that is skipped."""

  backends: list[NamedBackend]
  skipped: dict[str, str]


def require(name: str, advice: str) -> None:
  """Raises unless the backend of this name can run here."""
  reason = registry.lookup(name).unavailable_reason()
  if reason:
    raise UnavailableBackendError(f"Cannot run {name}: {reason}. {advice}")


def require_named(settings: Settings) -> None:
  """Raises unless each of a command's `--target_backends` can run here.

  Call it once the model has loaded, since its file may register backends.
  """
  for name in settings.target_backends or ():
    require(name, "To run it elsewhere, use: pyiree-tf bundle")


def reference(settings: Settings) -> NamedBackend:
  require(settings.reference_backend, "Or choose another --reference_backend.")
  return NamedBackend.of(settings.reference_backend, f"{settings.reference_backend}_ref")


def targets(
  settings: Settings, files: Sequence[NamedBackend] = (), has_defaults: bool = True
) -> ChosenTargets:
  """Returns these files and the backends that the flags name, or the default ones if neither."""
  if settings.target_backends is not None:
    named = _named_targets(settings.target_backends, settings.compile_only)
    return ChosenTargets([*files, *named], skipped={})
  if files or not has_defaults:
    return ChosenTargets(list(files), skipped={})
  return _available(_default_names(), settings.compile_only)


def prebuilt_targets(settings: Settings) -> ChosenTargets:
  """Returns those of the backends that the flags choose which are compiled files."""
  chosen = _default_names() if settings.target_backends is None else settings.target_backends
  names = [name for name in chosen if registry.lookup(name).is_prebuilt]
  if names and settings.target_backends:
    return ChosenTargets(_named_targets(names, settings.compile_only), skipped={})
  return _available(names, settings.compile_only)


def _named_targets(names: Sequence[str], compile_only: bool) -> list[NamedBackend]:
  """Returns the backends of `--target_backends`. Raises if one of them cannot run here."""
  if not names:
    raise ValueError("--target_backends is empty. Name a backend, or leave the flag out.")
  chosen = _with_ids(names)
  if not compile_only:
    for name in names:
      require(name, "Or pass --compile_only, to compile for it without running.")
  return chosen


def _default_names() -> Sequence[str]:
  """Returns the backends that run when none is named."""
  return backend_names(os.environ.get("IREE_AVAILABLE_BACKENDS")) or _registered_by_default()


def _available(names: Sequence[str], compile_only: bool) -> ChosenTargets:
  """Returns the backends of these names. One that cannot run here is skipped."""
  if compile_only:
    return ChosenTargets(_with_ids(names), skipped={})
  reasons = {name: registry.lookup(name).unavailable_reason() for name in names}
  skipped = {name: reason for name, reason in reasons.items() if reason}
  return ChosenTargets(_with_ids([name for name in names if name not in skipped]), skipped)


def _registered_by_default() -> tuple[str, ...]:
  return tuple(name for name, entry in registry.registrations().items() if entry.by_default)


def _with_ids(names: Sequence[str]) -> list[NamedBackend]:
  """Returns the backends of these names. One that is listed twice is `<name>_0` and `<name>_1`."""
  found = []
  earlier: collections.Counter[str] = collections.Counter()
  for name in names:
    backend_id = f"{name}_{earlier[name]}" if names.count(name) > 1 else name
    found.append(NamedBackend.of(name, backend_id))
    earlier[name] += 1
  return found
