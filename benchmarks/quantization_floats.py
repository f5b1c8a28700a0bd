"""The quantisation benchmark with each source's float `.tflite` as the reference.

Usage: python -m benchmarks.quantization_floats --folder DIR [SET ...] [--models NAME ...]

It reads the files and verdicts that `benchmarks.quantization --folder DIR` has kept, so it converts
nothing, and needs no TensorFlow.
"""

import argparse
import collections
import contextlib
import io
import json
import pathlib
import sys
import tempfile
import time
import types

from benchmarks import faulty_kernels, quantization_cases
from benchmarks.quantization_cases import SETS, Result
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.prebuilt import runtime_registry
from pyiree_tf_support.cli import main as cli

_EQUAL_SHARE = 0.95  # Of the verdicts, against those with the source. It is the project's goal.


def validated(case, folder):
  """Runs `pyiree-tf validate FLOAT FILE` in this process."""
  words = ["validate", folder / case.float_file, folder / case.file, "--json"]
  words += ["--dataset", folder / case.samples]
  words += [f"--require={metric}={limit}" for metric, limit in case.require.items()]
  if case.fault:
    holder = faulty_kernels.with_fault(types.SimpleNamespace(runtime=tflite.on_cpu()), **case.fault)
    runtime_registry.register_runtime("faulty", holder.runtime)
    words += ["--runtime", "faulty"]
  out, err = io.StringIO(), io.StringIO()
  with (
    tempfile.TemporaryDirectory() as artifacts,
    contextlib.redirect_stdout(out),
    contextlib.redirect_stderr(err),
  ):
    code = cli.main([str(word) for word in (*words, "--artifacts_dir", artifacts)])
  if code == 2:
    return Result.of_json(
      {"status": "bad use", "summary": (out.getvalue() + err.getvalue()).strip()}
    )
  (outcome,) = json.loads(out.getvalue())["outcomes"].values()
  return Result.of_json(outcome)


def said(result):
  verdict = "no diagnosis" if result.verdict == "exact" else result.verdict
  return f"{verdict}, {'passes' if result.passed else result.status}"


def count(cases, folder):
  """Returns the totals of one set, and a line for each case whose two verdicts differ."""
  counts, differences = collections.Counter(), []
  for case in cases:
    if case.file == case.float_file:
      continue
    start, result, source = time.monotonic(), validated(case, folder), case.with_source
    mark = "WRONG  " if case.is_counted and not case.is_right(result) else ""
    print(
      f"  {mark}{case.label}: {result.snr_db:.1f} dB, {said(result)} {result.layer} "
      f"({time.monotonic() - start:.1f} s)",
      flush=True,
    )
    # A badly calibrated file is bad if it is too far off to pass against its source.
    is_bad = case.is_bad or case.set_name == "calibration" and not source.passed
    counts.update(case.counts(result))
    counts.update(pairs=1, bad_files=int(is_bad), bad_passes=int(is_bad and result.passed))
    counts.update(blamed=int(not case.is_bad and result.blames))
    if said(result) == said(source):
      counts.update(equal=1)
    else:
      differences.append(
        f"{case.label}: {said(source)} with the source, and {said(result)} with the float file "
        f"({result.summary})"
      )
  return counts, differences


def line_of(name, found):
  return (
    f"{name}, against the float file: {found['right']} of {found['cases']} right, "
    f"{found['bad_passes']} of {found['bad_files']} bad files pass, "
    f"{found['blamed']} others are called a fault or a different model, and "
    f"{found['equal']} of {found['pairs']} verdicts ({found['equal'] / found['pairs']:.1%}) "
    "equal those with the source"
  )


def goals(folder, sets, models):
  """Prints each set's figures. Returns the goal's line for them all, and whether it is met.

  Two verdicts are equal if both the diagnosis and the status are.
  """
  totals, lines = collections.Counter(), []
  for name in sets:
    if cases := quantization_cases.load(folder, name, models):
      print(f"{name}, against the float file")
      counts, differences = count(cases, folder)
      totals.update(counts)
      lines += [line_of(name, counts), *(f"  {line}" for line in differences)]
  if not totals:
    return []
  print("\n".join(lines))
  is_met = not totals["bad_passes"] and totals["equal"] >= _EQUAL_SHARE * totals["pairs"]
  goal = f"(goal: no bad file passes, and {_EQUAL_SHARE:.0%} are equal)"
  return [(f"{line_of('all sets', totals)} {goal}", is_met)]


def main():
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument("sets", nargs="*", help=f"any of {', '.join(SETS)}")
  parser.add_argument("--models", nargs="+", help="models, or kinds of the set rule")
  parser.add_argument("--folder", type=pathlib.Path, required=True)
  options = parser.parse_args()
  found = goals(options.folder, options.sets or SETS, options.models)
  if not found:
    parser.error(f"{options.folder} has no such case. Run benchmarks.quantization with it first")
  return quantization_cases.report(found)


if __name__ == "__main__":
  sys.exit(main())
