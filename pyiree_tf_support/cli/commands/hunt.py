"""`pyiree-tf hunt`."""

import argparse
import contextlib
from pathlib import Path

from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import run_log, selection
from pyiree_tf_support.models import model_files
from pyiree_tf_support.support import flags, python_files


def shard(word: str) -> tuple[int, int]:
  index, count = map(int, word.split("/"))
  return index, count


def add_arguments(parser: argparse.ArgumentParser) -> None:
  length = parser.add_mutually_exclusive_group()
  length.add_argument("--programs", type=int, help="How many programs to try. By default, 100.")
  length.add_argument("--minutes", type=float, help="How long to go on for.")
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
  repeatable: dict = {"type": Path, "action": "append", "default": []}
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
  left_out = ("static_shapes", "diagnose", "accept_rounding", "benchmark")
  options.add_flags(
    parser, [f for f in options.COMPILE_FLAGS + options.RUN_FLAGS if f not in left_out]
  )


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  model_files.import_tensorflow()
  from pyiree_tf_support.hunting.hunt import Hunt, HuntOptions

  arguments.backends_from = [path.resolve(strict=True) for path in arguments.backends_from]
  for path in arguments.backends_from:
    python_files.run(path)
  selection.require_named(settings)
  names = ("programs", "minutes", "shard", "edge_values", "known", "backends_from")
  chosen = HuntOptions(seed=settings.seed, **{name: getattr(arguments, name) for name in names})
  with contextlib.closing(run_log.current()):
    hunt = Hunt(chosen, settings, console)
    try:
      hunt.run()
    except KeyboardInterrupt:
      console.result(str(hunt.result), hunt.result.to_json())
      raise
  console.result(str(hunt.result), hunt.result.to_json())
  return bool(hunt.result)
