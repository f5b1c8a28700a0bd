"""`pyiree-tf backends`."""

import argparse
from typing import Any

from pyiree_tf_support.backends import file_format, registry
from pyiree_tf_support.backends.base import Backend
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.reports import text


def add_arguments(parser: argparse.ArgumentParser) -> None:
  pass


def run(arguments: argparse.Namespace, console: Console) -> bool:
  console.loading("Looking for devices")
  found = {name: _facts(entry.backend) for name, entry in registry.registrations().items()}
  rows = [
    (name, facts["status"], facts["reason"] or facts["version"]) for name, facts in found.items()
  ]
  console.result(text.table(rows), {"backends": found})
  return True


def _facts(backend: Backend) -> dict[str, Any]:
  runtime = file_format.of_backend(backend)
  no_replay = runtime.unavailable_reason() if runtime else None
  # Every backend compiles from TensorFlow's graphs.
  reason = no_replay or registry.lookup("tf").unavailable_reason() or backend.unavailable_reason()
  status = "ready" if not reason else "replay only" if runtime and not no_replay else "unavailable"
  return {"status": status, "version": backend.version(), "reason": reason}
