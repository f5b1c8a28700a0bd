"""`pyiree-tf backends`."""

import argparse

from pyiree_tf_support.backends import registry
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.reports import text
from pyiree_tf_support.support import tf_release


def add_arguments(parser: argparse.ArgumentParser) -> None:
  pass


def run(arguments: argparse.Namespace, console: Console) -> bool:
  console.loading("Looking for devices")
  found = {
    name: registry.readiness(entry.backend) for name, entry in registry.registrations().items()
  }
  rows = [
    (name, facts["status"], facts["reason"] or facts["version"]) for name, facts in found.items()
  ]
  if untested := tf_release.untested_warning():
    console.note(untested)
  console.result(text.table(rows), {"backends": found})
  return True
