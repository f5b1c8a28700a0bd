"""`pyiree-tf check`."""

import argparse
import contextlib
import os
from pathlib import Path

from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
  options.add_model_arguments(parser)
  parser.add_argument(
    "--write_test", type=Path, metavar="FILE.py", help="Also write this check as a test file."
  )
  options.add_flags(parser, options.COMPILE_FLAGS + options.RUN_FLAGS)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  if arguments.write_test and os.path.lexists(arguments.write_test):
    raise UsageError(f"{arguments.write_test} exists. Give --write_test a new file, or remove it.")
  with contextlib.closing(run_log.current()) as log:
    log.begin(settings)
    check = Check(options.check_options_of(arguments), console)
    check.require_backends(settings)
    if arguments.write_test:
      from pyiree_tf_support.testing import written_test

      written_test.write(arguments.write_test, check, options.given_flags(arguments))
      console.note(f"The same check as a test: {arguments.write_test}")
    report = check.run(settings)
  return console.report(report, [f"Traces and logs: {report.artifacts_dir}"] * bool(report))
