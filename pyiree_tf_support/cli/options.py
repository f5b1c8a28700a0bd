"""The options that several commands share."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.prebuilt import runtime_registry
from pyiree_tf_support.backends.prebuilt.matching import NameMap
from pyiree_tf_support.engine import given_parameters, shipped_files
from pyiree_tf_support.engine.check_options import CheckOptions
from pyiree_tf_support.engine.shipped_files import FileOptions
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.settings import FLAGS, Settings
from pyiree_tf_support.values.tolerance import Tolerance

MODEL_HELP = "A SavedModel folder, a .keras or .h5 file, a frozen .pb, or file.py:Class."
COMPILE_FLAGS = (
  "target_backends",
  "reference_backend",
  "reference_device",
  "artifacts_dir",
  "seed",
  "static_shapes",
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
# The help of `--no<flag>`, for each flag that is on by default.
_TURNED_OFF = {
  "compile_cache": "Compile everything afresh, and keep nothing on disk for later runs.",
  "diagnose": "After a failure, do not look for its cause or write a reproducer.",
}
# What the help calls a flag's value, by the last word of its name.
_VALUE_NAMES = {
  "backends": "NAMES",
  "backend": "NAME",
  "dir": "DIR",
  "timeout": "SECONDS",
  "report": "FILE.html",
  "timeline": "FILE.json",
  "seed": "N",
  "mb": "N",
}
# Flags are kept apart from a command's own options by this prefix of their attributes.
_FLAG_PREFIX = "flag_"


def add_model_file_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
  parser.add_argument(
    "--custom_objects",
    action="append",
    default=[],
    metavar="FILE.py",
    help="A Python file that defines a Keras model's custom layers.",
  )
  parser.add_argument(
    "--allow_code",
    action="store_true",
    help="Run the Python code that a Keras file holds or names.",
  )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
  add_model_file_arguments(parser)
  repeatable: dict[str, Any] = {"action": "append", "default": []}
  parser.add_argument(
    "--method",
    **repeatable,
    metavar="NAME",
    help="A method or signature. By default, all with a signature.",
  )
  parser.add_argument(
    "--input",
    **repeatable,
    metavar="[NAME=]FILE",
    help="A .npy file for one input, or a .npz file for several. By default, inputs are generated.",
  )
  parser.add_argument("--trace", type=Path, help="Make the calls of this saved trace.")
  parser.add_argument(
    "--shape",
    **repeatable,
    metavar="[NAME=]2,3",
    help="The shape of a generated input. Write 1,8/16/32 for a call with each length.",
  )
  parser.add_argument(
    "--range",
    **repeatable,
    metavar="[NAME=]LOW,HIGH",
    help="The range of a generated input. By default, one that suits its use in the model.",
  )
  parser.add_argument(
    "--edge_values",
    action="store_true",
    help="Also call with NaN, infinities, zeros, halves and the limits of each dtype.",
  )
  parser.add_argument(
    "--rounds",
    type=int,
    metavar="N",
    help="How often to make the calls. By default twice, and a trace's once.",
  )
  add_tolerance_arguments(parser)


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "--runtime",
    action="append",
    default=[],
    metavar="NAME",
    help="What runs the files: cpu, the default; fp16, gpu or micro; a release, such as "
    "tflite-runtime==2.14.0; one that a package adds; or your own, as file.py:Class. Repeat it "
    "for several.",
  )
  parser.add_argument("--device", help="IREE's device, such as local-task or cuda://1.")
  parser.add_argument(
    "--parameters",
    action="append",
    default=[],
    metavar="[SCOPE=]FILE",
    help="An .irpa archive of a .vmfb's parameters. Write NAME.vmfb: first for only that file. By "
    "default, the one of the same name beside it.",
  )
  parser.add_argument("--delegate", metavar="LIBRARY", help="A LiteRT delegate's shared library.")
  parser.add_argument(
    "--python",
    metavar="COMMAND",
    help='Run the files in the Python that this starts, as in "ssh pi@board python3". It needs '
    "only numpy and the runtime.",
  )
  for what in ("function", "input", "output"):
    parser.add_argument(
      f"--map_{what}",
      action="append",
      default=[],
      metavar="SOURCE_NAME=NAME_IN_FILE",
      help=f"Which {what} of the file stands for this one of the source.",
    )


def file_options_of(arguments: argparse.Namespace) -> FileOptions:
  example = "x=input_1"
  names = NameMap(
    functions=pairs_of("map_function", arguments.map_function, example),
    inputs=pairs_of("map_input", arguments.map_input, example),
    outputs=pairs_of("map_output", arguments.map_output, example),
  )
  parameters = given_parameters.assign(_files_of(arguments), arguments.parameters)
  runtimes = tuple(dict.fromkeys(map(runtime_registry.canonical_name, arguments.runtime)))
  return FileOptions(
    names,
    arguments.device,
    arguments.delegate,
    parameters=parameters,
    runtimes=runtimes or FileOptions.runtimes,
    python=arguments.python,
  )


def _files_of(arguments: argparse.Namespace) -> list[Path]:
  """Returns each file that a command names for running, and its model, which may be one too."""
  files: list[Path] = []
  for name in ("model", "files", "program"):
    given = getattr(arguments, name, None) or []
    files += given if isinstance(given, list) else [Path(given)]
  return files


def pairs_of(flag: str, given: Sequence[str], example: str) -> dict[str, str]:
  """Reads the `NAME=VALUE` words of a repeated option into a dict.

  `a=1` gives `{"a": "1"}`, and `a<=1` gives `{"a": "<=1"}`. `flag` and `example` are for the error
  message.
  """
  pairs = {}
  for word in given:
    pair = re.fullmatch(r"(?P<name>.+?)(?P<direction>[<>]?)=(?P<value>.+)", word)
    if not pair or pair["name"].strip() in pairs:
      raise UsageError(f"Cannot use --{flag} {word}. Give each name once, as in --{flag} {example}")
    name, direction, value = pair.groups()
    pairs[name.strip()] = f"{direction}={value}" if direction else value.strip()
  return pairs


def add_write_test_argument(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "--write_test",
    type=Path,
    metavar="FILE.py",
    help="Also write this as a test file, which must be new.",
  )


def require_new_test(path: Path | None) -> None:
  """Raises if `--write_test` would replace a file, before any time is spent."""
  if path and os.path.lexists(path):
    raise UsageError(f"{path} exists. Give --write_test a new file, or remove it.")


def add_tolerance_arguments(parser: argparse.ArgumentParser) -> None:
  for name, kind in (("rtol", "relative"), ("atol", "absolute")):
    parser.add_argument(
      f"--{name}", type=float, metavar="NUMBER", help=f"The {kind} tolerance for every call."
    )


def tolerance_of(arguments: argparse.Namespace) -> Tolerance:
  return Tolerance(arguments.rtol, arguments.atol)


def check_options_of(arguments: argparse.Namespace) -> CheckOptions:
  """Returns the options of `check`, or of `bundle`, which takes no compiled files."""
  given = {
    name: value for name, value in vars(arguments).items() if name in CheckOptions.__annotations__
  }
  # Only `check` has `--program`, and with it the options for compiled files.
  if "program" in given:
    given["file_options"] = file_options_of(arguments)
    given["program"] = shipped_files.programs(arguments.program)
  return CheckOptions(**given, tolerance=tolerance_of(arguments))


def add_flags(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
  """Adds test flags, with the meaning and the help that they have in a test."""
  for name in names:
    kind, help_text = FLAGS[name]
    options: dict[str, Any] = {"dest": _FLAG_PREFIX + name, "default": argparse.SUPPRESS}
    default = getattr(Settings, name)
    if kind == "bool" and default:
      parser.add_argument(f"--no{name}", action="store_false", help=_TURNED_OFF[name], **options)
    elif kind == "bool":
      parser.add_argument(f"--{name}", action="store_true", help=help_text, **options)
    else:
      options["action"] = "append" if kind == "multi_string" else "store"
      parse = {"integer": int, "float": float}.get(kind, str)
      if default and kind != "multi_string" and "By default" not in help_text:
        help_text += (
          f" By default, {default:g}." if kind != "string" else f" By default, {default}."
        )
      metavar = _VALUE_NAMES.get(name.rpartition("_")[2], "VALUE")
      parser.add_argument(f"--{name}", type=parse, metavar=metavar, help=help_text, **options)


def given_flags(arguments: argparse.Namespace) -> dict[str, Any]:
  """Returns the value of each test flag that is on the command line."""
  return {
    name.removeprefix(_FLAG_PREFIX): value
    for name, value in vars(arguments).items()
    if name.startswith(_FLAG_PREFIX)
  }
