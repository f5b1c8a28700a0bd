"""`pyiree-tf bundle`."""

import argparse
import shlex
from pathlib import Path

from pyiree_tf_support.bundles import storage
from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.reports import text
from pyiree_tf_support.support import flags, terminal
from pyiree_tf_support.support.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
  options.add_model_arguments(parser)
  parser.add_argument(
    "-o", "--output", type=Path, required=True, metavar="DIR", help="A new folder to write."
  )
  options.add_flags(parser, options.COMPILE_FLAGS)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  folder = arguments.output
  if not settings.target_backends:
    raise UsageError("Say what to compile for, as in --target_backends=iree_cuda")
  storage.check_destination(folder)
  check = Check(options.check_options_of(arguments), console)
  # This imports TensorFlow, so it comes after `Check`, which does that without its log messages.
  from pyiree_tf_support.bundles import bundling

  report = bundling.bundle(check, settings, folder, console)
  if not report:
    console.note("No bundle was written.")
    return console.comparison(report)
  for warning in report.warnings:
    console.note(warning)
  backends = {name: {"route": outcome.route} for name, outcome in report.items()}
  names = [
    f"{name} ({text.XLA_ROUTE})" if outcome.route == "xla" else name
    for name, outcome in report.items()
  ]
  answer = terminal.styled(
    f"The bundle is compiled for {', '.join(names)}.", terminal.Style.GREEN, console.colour
  )
  command = f"On the device, run: pyiree-tf replay {shlex.quote(str(folder))}"
  fields = {"bundle": str(folder), "calls": len(check.calls.in_order()), "backends": backends}
  console.result(f"{answer}\n{command}", fields)
  return True
