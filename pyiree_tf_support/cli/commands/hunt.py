"""`pyiree-tf hunt`."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import run_log, selection
from pyiree_tf_support.models import model_files
from pyiree_tf_support.support import flags, python_files

# A hunt decides these for itself.
_FLAGS_LEFT_OUT = ("static_shapes", "diagnose", "accept_rounding", "benchmark")


def shard(word: str) -> tuple[int, int]:
  """Reads `INDEX/COUNT`. argparse puts this function's name in its message."""
  index, count = word.split("/")
  return int(index), int(count)


def add_arguments(parser: argparse.ArgumentParser) -> None:
  length = parser.add_mutually_exclusive_group()
  length.add_argument(
    "--programs", type=int, metavar="N", help="How many programs to try. By default, 100."
  )
  length.add_argument("--minutes", type=float, metavar="N", help="How long to go on for.")
  parser.add_argument(
    "--shard",
    type=shard,
    default=(0, 1),
    metavar="INDEX/COUNT",
    help="Try only this share of the seeds.",
  )
  parser.add_argument(
    "--edge_values", action="store_true", help="Put NaN, infinities and limits among the inputs."
  )
  repeatable: dict[str, Any] = {"type": Path, "action": "append", "default": []}
  parser.add_argument(
    "--known",
    **repeatable,
    metavar="FINDINGS",
    help="An earlier hunt's findings, which do not fail this one.",
  )
  parser.add_argument(
    "--backends_from",
    **repeatable,
    metavar="FILE.py",
    help="A file that registers backends of your own.",
  )
  test_flags = options.COMPILE_FLAGS + options.RUN_FLAGS
  options.add_flags(parser, [name for name in test_flags if name not in _FLAGS_LEFT_OUT])


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  model_files.import_tensorflow()
  from pyiree_tf_support.hunting.hunt import Hunt, HuntOptions

  backend_files = [path.resolve(strict=True) for path in arguments.backends_from]
  for path in backend_files:
    python_files.run(path)
  selection.require_named(settings)
  hunt_options = HuntOptions(
    programs=arguments.programs,
    minutes=arguments.minutes,
    seed=settings.seed,
    shard=arguments.shard,
    edge_values=arguments.edge_values,
    known=arguments.known,
    backends_from=backend_files,
  )
  with contextlib.closing(run_log.current()):
    hunt = Hunt(hunt_options, settings, console)
    try:
      hunt.run()
    except KeyboardInterrupt:
      console.result(str(hunt.result), hunt.result.to_json())
      raise
  message = str(hunt.result) if console.verbose else hunt.result.in_brief()
  console.result(message, hunt.result.to_json())
  return bool(hunt.result)
