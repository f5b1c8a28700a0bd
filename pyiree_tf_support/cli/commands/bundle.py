"""`pyiree-tf bundle`."""

import argparse
import dataclasses
import shlex
from pathlib import Path

from pyiree_tf_support.backends import file_format, registry
from pyiree_tf_support.backends.iree import compiler_flags
from pyiree_tf_support.bundles import storage
from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console, UsageError
from pyiree_tf_support.engine import check
from pyiree_tf_support.reports import text
from pyiree_tf_support.support.settings import Settings

_CPU_FLAG = "--iree-llvmcpu-target-cpu"


def add_arguments(parser: argparse.ArgumentParser) -> None:
  options.add_model_arguments(parser)
  parser.add_argument("-o", "--output", type=Path, required=True, help="A new folder to write.")
  options.add_flags(parser, options.COMPILE_FLAGS)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = options.settings_of(arguments)
  if not settings.target_backends:
    raise UsageError("Say what to compile for, as in --target_backends=iree_cuda")
  storage.check_destination(arguments.output)
  checked = check.load(arguments, console)
  for name in settings.target_backends:
    if not file_format.of_backend(registry.lookup(name)):
      raise UsageError(f"{name} compiles to no file. Bundle an IREE or a LiteRT backend.")
  from pyiree_tf_support.bundles import bundling

  report, trace, scripts = bundling.compile_calls(checked, _for_any_cpu(settings, console), console)
  if not report:
    console.note("No bundle was written.")
    return console.report(report)
  storage.save(arguments.output, trace, scripts)
  for warning in report.warnings:
    console.note(warning)
  rows = [("", name, outcome.summary) for name, outcome in report.items()]
  command = f"On the device, run: pyiree-tf replay {shlex.quote(str(arguments.output))}"
  backends = {script.backend_id: {"route": script.route} for script in scripts}
  fields = {"bundle": str(arguments.output), "calls": len(trace.calls), "backends": backends}
  console.result(f"{text.table(rows)}\n\n{command}", fields)
  return True


def _for_any_cpu(settings: Settings, console: Console) -> Settings:
  """Tests compile for this machine's CPU, whose instructions the other machine may lack."""
  given = settings.iree_compiler_flags
  targets = [registry.lookup(name).compiler_targets for name in settings.target_backends or ()]
  if ["llvm-cpu"] in targets and not compiler_flags.chooses_cpu(given):
    console.note(
      f"Compiled for a generic CPU. Choose one with --iree_compiler_flags={_CPU_FLAG}=NAME"
    )
    given += (f"{_CPU_FLAG}=generic",)
  return dataclasses.replace(settings, iree_compiler_flags=given, compile_only=True)
