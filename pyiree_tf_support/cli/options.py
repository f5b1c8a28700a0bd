"""The options that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.engine.check_options import CheckOptions
from pyiree_tf_support.support.settings import FLAGS, Settings
from pyiree_tf_support.values.tolerance import Tolerance

COMPILE_FLAGS = (
  "target_backends",
  "reference_backend",
  "reference_device",
  "artifacts_dir",
  "seed",
  "iree_import",
  "iree_compiler_flags",
  "compile_timeout",
  "compile_cache",
  "compile_cache_dir",
)
RUN_FLAGS = (
  "run_timeout",
  "diagnose",
  "diagnosis_timeout",
  "diagnosis_memory_mb",
  "accept_rounding",
  "benchmark",
  "timeline",
  "report",
)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("model", help="A SavedModel folder, a .keras file, or file.py:Class.")
  calls = parser.add_argument_group("what to call")
  repeatable: dict[str, Any] = {"action": "append", "default": []}
  calls.add_argument(
    "--method", **repeatable, help="A method or signature. By default, all with a signature."
  )
  calls.add_argument(
    "--input",
    **repeatable,
    metavar="[NAME=]FILE",
    help="A .npy file for one input, or a .npz file for several. By default, inputs are generated.",
  )
  calls.add_argument("--trace", type=Path, help="Make the calls of this saved trace.")
  calls.add_argument(
    "--shape",
    **repeatable,
    metavar="[NAME=]2,3",
    help="The shape of a generated input. By default, a dynamic dimension has size 2.",
  )
  calls.add_argument(
    "--range",
    **repeatable,
    metavar="[NAME=]LOW,HIGH",
    help="The range of a generated input. By default -1,1 for floats and -100,100 for integers.",
  )
  calls.add_argument(
    "--edge_values",
    action="store_true",
    help="Also call with NaN, infinities, zeros, halves and the limits of each dtype.",
  )
  calls.add_argument(
    "--rounds", type=int, help="How often to make the calls. By default twice, and a trace's once."
  )
  add_tolerance_arguments(parser)


def add_tolerance_arguments(parser: argparse.ArgumentParser) -> None:
  for name, kind in (("rtol", "relative"), ("atol", "absolute")):
    parser.add_argument(f"--{name}", type=float, help=f"The {kind} tolerance for every call.")


def tolerance_of(arguments: argparse.Namespace) -> Tolerance:
  return Tolerance(arguments.rtol, arguments.atol)


def check_options_of(arguments: argparse.Namespace) -> CheckOptions:
  given = {
    name: value for name, value in vars(arguments).items() if name in CheckOptions.__annotations__
  }
  return CheckOptions(**given, tolerance=tolerance_of(arguments))


def add_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
  """Adds test flags, with the meaning and the help that they have in a test."""
  group = parser.add_argument_group("as in a test")
  for name in names:
    kind, help_text = FLAGS[name]
    options: dict[str, Any] = {"dest": f"flag_{name}", "default": argparse.SUPPRESS}
    if kind == "bool" and getattr(Settings, name):
      group.add_argument(
        f"--no{name}", action="store_false", help=f"Turn off: {help_text}", **options
      )
    elif kind == "bool":
      group.add_argument(f"--{name}", action="store_true", help=help_text, **options)
    else:
      options["action"] = "append" if kind == "multi_string" else "store"
      parse = {"integer": int, "float": float}.get(kind, str)
      group.add_argument(f"--{name}", type=parse, metavar="VALUE", help=help_text, **options)


def given_flags(arguments: argparse.Namespace) -> dict[str, Any]:
  items = vars(arguments).items()
  return {name.removeprefix("flag_"): value for name, value in items if name.startswith("flag_")}
