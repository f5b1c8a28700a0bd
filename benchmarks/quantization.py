"""How often the diagnosis of a `.tflite` file is right, and how it compares with TensorFlow's tool.

Usage: python -m benchmarks.quantization [SECTION ...] [--models NAME ...] [--kinds NAME ...]
         [--folder DIR]

Each file is validated against its source, and then against the source's float `.tflite`.
`benchmarks.quantization_floats` repeats the second half alone, on what `--folder` has kept.
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import pathlib
import statistics
import sys
import tempfile
import time
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from benchmarks import (
  diagnosis_harness,
  faulty_kernels,
  pass_rule,
  quantization_cases,
  quantization_floats,
  quantization_models,
)
from benchmarks.quantization_cases import GOALS, SETS, Case, Result
from pyiree_tf_support.diagnosis.inquiries import explain
from pyiree_tf_support.module_utils import PrebuiltBackend

MODELS = ("cnn", "attention", "aware", "mobilenet", "resnet18")
LARGE = ("mobilenet", "resnet18")
SCHEMES = ("float16", "dynamic", "int8", "per_tensor", "int8_io", "16x8", "uint8_io", "float32")
# A requirement that always holds, so that only the diagnosis can keep a file from passing.
ALWAYS_HOLDS = {"cosine": -1}


def samples_of(subject):
  return subject.held_out[: 32 if subject.name.startswith(LARGE) else None]


def validated(subject, path, label, fault=None):
  backend, start = PrebuiltBackend(path), time.monotonic()
  if fault:
    faulty_kernels.with_fault(backend, **fault)
  outcome = diagnosis_harness.validate(subject.model, samples_of(subject), backend, ALWAYS_HOLDS)
  found, result = outcome.diagnosis, Result.of(outcome)
  said = found and f"{found.verdict} {found.layer or found.reason or ''}" or outcome.summary
  seconds = time.monotonic() - start
  print(f"  {subject.name}, {label}: {result.snr_db:.1f} dB, {said} ({seconds:.1f} s)", flush=True)
  return result


def case_of(set_name, subject, path, label, float_file=None, **truth):
  """Validates a file against the source as it is now. `truth` has more fields of the `Case`."""
  np.save(samples := subject.folder / f"{subject.name}_samples.npy", samples_of(subject))
  return Case(
    set_name=set_name,
    label=f"{subject.name}, {label}",
    file=path.name,
    float_file=(float_file or subject.file("float32")).name,
    samples=samples.name,
    with_source=validated(subject, path, label, truth.get("fault")),
    require=ALWAYS_HOLDS,
    **truth,
  )


def schemes_of(subject):
  if subject.name == "aware":
    return ["dynamic", "int8", "int8_io", "uint8_io"]
  if subject.name == "attention":  # LiteRT cannot run its layer normalisation in 16 bits.
    return [scheme for scheme in SCHEMES if scheme != "16x8"]
  return SCHEMES[: 6 if subject.name in LARGE else None]


def sound(subject):
  files = {scheme: subject.file(scheme) for scheme in schemes_of(subject)}
  if subject.name not in LARGE:
    files["batch of 1"] = subject.file("int8", "single", batch=1)
  if subject.name in ("cnn", "attention"):
    for scheme, size in [("int8", 50), ("int8", 500), ("per_tensor", 300), ("int8_io", 200)]:
      files[f"{scheme} on {size}"] = subject.file(scheme, size, subject.training[-size:])
  for label, path in files.items():
    case = case_of("sound", subject, path, label)
    yield dataclasses.replace(case, is_counted=case.with_source.verdict != "exact")


@contextlib.contextmanager
def changed(model, variables, deltas):
  before = model.get_weights()
  for variable, delta in zip(variables, deltas, strict=True):
    variable.assign_add(delta)
  yield
  model.set_weights(before)


def stale(subject):
  """The file is of the model as it was, and the source has moved on."""
  model, random = subject.model, np.random.default_rng(1)
  weighted = [layer for layer in model.layers if layer.trainable_weights]
  chosen = np.linspace(0, len(weighted) - 1, min(len(weighted), 8)).round().astype(int)
  schemes = itertools.cycle(schemes_of(subject))
  for layer, size in zip((weighted[i] for i in chosen), itertools.cycle([0.02, 0.2, 1.0])):
    variable, scheme = layer.trainable_weights[0], next(schemes)
    delta = random.normal(0, size * np.sqrt(np.mean(np.square(variable))), variable.shape)
    path, label = subject.file(scheme), f"{scheme}, {layer.name} off by {size:.0%}"
    with changed(model, [variable], [np.float32(delta)]):
      moved_on = subject.float_file_now(f"{layer.name}_off")
      names = [each.name for each in layer._flatten_layers()]
      case = case_of("stale", subject, path, label, moved_on, is_bad=True, layers=names)
    yield case
  # The first step of Adam moves each weight by the learning rate.
  for rate in (1e-3, 1e-4, 1e-3)[: 1 if subject.name == "aware" else 3]:
    scheme, steps = next(schemes), [-rate * np.sign(g) for g in subject.gradients]
    path, label = subject.file(scheme), f"{scheme}, one more step of {rate:g}"
    with changed(model, model.trainable_weights, steps):
      moved_on = subject.float_file_now(f"step_{rate:g}")
      case = case_of("stale", subject, path, label, moved_on, is_bad=True)
    yield case


def integer_results(path):
  """Returns the names of the int8 results of a file's ops, less those that only move values."""
  model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
  graph, kinds = model.subgraphs[0], schema.BuiltinOperator
  moves = (kinds.QUANTIZE, kinds.RESHAPE, kinds.TRANSPOSE, kinds.EXPAND_DIMS, kinds.PAD)
  ops = [
    op for op in graph.operators if model.operatorCodes[op.opcodeIndex].builtinCode not in moves
  ]
  tensors = [graph.tensors[op.outputs[0]] for op in ops]
  return [tensor.name.decode() for tensor in tensors if tensor.type == schema.TensorType.INT8]


def faults(subject):
  count = {"cnn": 10, "attention": 16, "aware": 2}.get(subject.name, 8)
  kinds = itertools.cycle([("int8", 2, None), ("per_tensor", -2, None), ("int8_io", 3, 0)])
  for number, (scheme, steps, channel) in zip(range(count), kinds, strict=False):
    path = subject.file(scheme if subject.name != "aware" else "int8")
    names = integer_results(path)
    name = names[round(number * (len(names) - 1) / (count - 1))]
    fault = {"tensor": name, "steps": steps, "channel": channel}
    label = f"{scheme}, {steps} steps in {name[:50]}"
    yield case_of("faults", subject, path, label, is_bad=True, fault=fault)


def bad_samples(subject):
  usual = subject.training[:50]
  outlier = usual.copy()
  outlier[0] *= 60
  sets = {"times 255": usual * 255, "a tenth": usual / 10, "outlier": outlier}
  if subject.name not in LARGE:
    sets |= {"over 255": usual / 255, "times 16": usual * 16, "half": usual / 2}
    sets |= {"shifted": usual - 0.5, "blank": usual[:1] * 0 + 0.1, "one sample": usual[:1]}
  return sets


def calibration(subject):
  if subject.name == "aware":  # Its ranges are learnt.
    return
  usual = validated(subject, subject.file("int8"), "usual").snr_db
  for label, samples in bad_samples(subject).items():
    path = subject.file("int8", label.replace(" ", "_"), samples)
    case = case_of("calibration", subject, path, label)
    yield dataclasses.replace(case, is_counted=usual - case.with_source.snr_db >= 10)


def debugger_of(subject, calibrated_on):
  converter = quantization_models.converter_of(subject.exported(), "int8", calibrated_on)
  return tf.lite.experimental.QuantizationDebugger(
    converter=converter, debug_dataset=lambda: ([sample[None]] for sample in subject.held_out[:32])
  )


def peer(subject):
  """The debugger converts for itself, so it can take neither a stale file nor a faulty runtime."""
  if subject.name == "aware":
    return
  for label, samples in {"usual": subject.training[:100], **bad_samples(subject)}.items():
    debugger = debugger_of(subject, samples)
    debugger.run()
    interpreter, figures = debugger._quant_interpreter, []
    scales = {t["index"]: t["quantization"][0] for t in interpreter.get_tensor_details()}
    for name, found in debugger.layer_statistics.items():
      if scale := scales[int(name.rpartition(":")[2])]:
        figures.append(np.sqrt(found["mean_squared_error"]) / scale)
    print(
      f"  {subject.name}, {label}: its largest rmse/scale is {np.nanmax(figures):.3g}", flush=True
    )


def timing(folder):
  """Yields the medians of three runs, each of a worker that has started already."""
  for size in (32, 224):
    subject, ours, theirs = quantization_models.subject("mobilenet", folder, size), [], []
    path, start = subject.file("int8"), time.perf_counter()
    debugger = debugger_of(subject, subject.training[:100])
    setting_up = time.perf_counter() - start

    def timed(case, original=explain.explain, ours=ours):
      start = time.perf_counter()
      found = original(case)
      ours.append(time.perf_counter() - start)
      return found

    for _ in range(3):
      with mock.patch.object(explain, "explain", timed):
        validated(subject, path, "timed")
      start = time.perf_counter()
      debugger.run()
      theirs.append(time.perf_counter() - start)
    mine, run = statistics.median(ours), statistics.median(theirs)
    line = (
      f"MobileNetV2 at {size} pixels: {mine:.1f} s, where the debugger takes {setting_up:.1f} s"
    )
    ratios = f"{mine / (setting_up + run):.2f} times both, and {mine / run:.2f} times the run"
    yield (
      f"{line} to set up and {run:.1f} s to run: {ratios} (goal: 2)",
      mine <= 2 * (setting_up + run),
    )


MAKERS = {maker.__name__: maker for maker in (sound, stale, faults, calibration)}


def goal_of(set_name, cases):
  """Returns a set's line with the source as the reference, and whether its goal is met."""
  least, share, never = GOALS[set_name]
  found = sum((case.counts(case.with_source) for case in cases), collections.Counter())
  line = f"{set_name}: {found['right']} of {found['cases']} right, {found['bad']} {never}"
  if set_name == "faults":
    line += f", {found['reproducers']} with a reproducer"
  is_met = found["cases"] >= least and found["right"] >= share * found["cases"]
  return f"{line} (goal: {share:.0%} of at least {least})", is_met and not found["bad"]


def run_model(name, chosen, folder):
  keras.backend.clear_session()
  subject = quantization_models.subject(name, folder)
  for section in chosen:
    print(section)
    if section == "peer":
      peer(subject)
    else:
      quantization_cases.save(list(MAKERS[section](subject)), folder, section, name)


def main():
  sections = [*MAKERS, "peer", "rule", "timing"]
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}")
  parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
  kinds = list(pass_rule.KINDS)
  parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds, help="for rule")
  parser.add_argument("--folder", type=pathlib.Path, help="keeps weights, files and verdicts")
  options = parser.parse_args()
  chosen = options.sections or sections
  with tempfile.TemporaryDirectory() as scratch:
    (folder := options.folder or pathlib.Path(scratch)).mkdir(exist_ok=True)
    if for_each_model := [each for each in chosen if each in (*MAKERS, "peer")]:
      for name in options.models:
        run_model(name, for_each_model, folder)
    goals = list(timing(folder)) if "timing" in chosen else []
    if "rule" in chosen:
      goals += pass_rule.goals(options.kinds, folder)
    for set_name in (each for each in MAKERS if each in chosen):
      if cases := quantization_cases.load(folder, set_name, options.models):
        goals.append(goal_of(set_name, cases))
    sets = [each for each in SETS if each in chosen]
    goals += quantization_floats.goals(folder, sets, [*options.models, *options.kinds])
  return quantization_cases.report(goals)


if __name__ == "__main__":
  sys.exit(main())
