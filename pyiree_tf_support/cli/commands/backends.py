"""`pyiree-tf backends`."""

import argparse

from pyiree_tf_support.backends import registry
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.reports import text
from pyiree_tf_support.support import tf_release


def add_arguments(parser: argparse.ArgumentParser) -> None:
  """It has no options of its own."""


def run(arguments: argparse.Namespace, console: Console) -> bool:
  console.loading("Looking for devices")
  readiness_by_name = {}
  rows = []
  for name, backend in registry.listed().items():
    readiness = registry.readiness(backend)
    readiness_by_name[name] = readiness
    rows.append((name, readiness["status"], readiness["reason"] or readiness["version"]))
  if untested := tf_release.untested_warning():
    console.note(untested)
  console.result(text.table(rows), {"backends": readiness_by_name})
  return True
