"""`pyiree-tf check`."""

import argparse
import contextlib
from pathlib import Path

from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.support import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
  options.add_model_arguments(parser)
  parser.add_argument(
    "--program",
    type=Path,
    action="append",
    default=[],
    help="A .tflite or .vmfb of yours to check.",
  )
  options.add_file_arguments(parser)
  options.add_write_test_argument(parser)
  options.add_flags(parser, options.COMPILE_FLAGS + options.RUN_FLAGS)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  options.require_new_test(arguments.write_test)
  with contextlib.closing(run_log.current()) as log:
    log.begin(settings)
    check = Check(options.check_options_of(arguments), console)
    check.fit_to_backends(settings)
    if arguments.write_test:
      from pyiree_tf_support.testing import written_test

      written_test.write(arguments.write_test, check, options.given_flags(arguments))
      console.note(f"The same check as a test: {arguments.write_test}")
    report = check.run(settings)
  return console.report(report, [f"Traces and logs: {report.artifacts_dir}"] * bool(report))
