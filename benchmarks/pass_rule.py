"""How often the pass rule is right: sound files should pass, and ruined ones must not."""

import collections
import tempfile
import time

import keras
import numpy as np
import tensorflow as tf

from benchmarks import diagnosis_harness, quantization_cases, quantization_models, task_models
from benchmarks.quantization_cases import Case, Result
from pyiree_tf_support.module_utils import PrebuiltBackend

KINDS = {kind.__name__: kind for kind in (*task_models.TUNED_ON, *task_models.ADDED_LATER)}
_LEAST_FILES, _SOUND_SHARE = 30, 0.95


def validated(case, label, stem, folder):
  """Converts a case of `task_models` into the folder, and validates it against its source."""
  file, float_file, samples = f"{stem}.tflite", f"{stem}_float32.tflite", f"{stem}.npy"
  module = case.source()
  with tempfile.TemporaryDirectory() as saved:
    tf.saved_model.save(module, saved, signatures=module.f)
    for name, scheme in ((file, case.scheme), (float_file, "float32")):
      converter = quantization_models.converter_of(saved, scheme, case.calibration)
      (folder / name).write_bytes(converter.convert())
  np.save(folder / samples, case.samples)
  backend = PrebuiltBackend(folder / file)
  return Case(
    set_name="rule",
    label=label,
    file=file,
    float_file=float_file,
    samples=samples,
    with_source=Result.of(diagnosis_harness.validate(case.source, case.samples, backend, None)),
    is_bad=not case.is_sound,
  )


def count(name, folder):
  counts, kept = collections.Counter(), []
  keras.backend.clear_session()
  for number, case in enumerate(KINDS[name]()):
    start, side = time.monotonic(), "sound" if case.is_sound else "ruined"
    label = f"{name}, {side}, {case.label}, {case.scheme}"
    kept.append(validated(case, label, f"{name}_{number}", folder))
    result = kept[-1].with_source
    counts.update({side: 1, f"{side} passed": result.passed})
    print(
      f"  {'right' if kept[-1].is_right(result) else 'WRONG'}  {label}: "
      f"{result.snr_db:.0f} dB, {result.summary} ({time.monotonic() - start:.1f} s)",
      flush=True,
    )
  quantization_cases.save(kept, folder, "rule", name)
  return counts


def goals(names, folder):
  """Yields each goal's line, and whether it is met."""
  by_kind = {name: count(name, folder) for name in names}
  later = [kind.__name__ for kind in task_models.ADDED_LATER]
  groups = {"all kinds": names, f"of which {' and '.join(later)}": set(later) & set(names)}
  for (label, group), least in zip(groups.items(), (_LEAST_FILES, 1), strict=True):
    found = sum((by_kind[name] for name in group), collections.Counter())
    sound, ruined = found["sound"], found["ruined"]
    yield (
      f"{label}: {found['sound passed']} of {sound} sound files pass (goal: {_SOUND_SHARE:.0%})",
      sound >= least and found["sound passed"] >= _SOUND_SHARE * sound,
    )
    yield (
      f"{label}: {found['ruined passed']} of {ruined} ruined files pass (goal: none)",
      ruined >= least and not found["ruined passed"],
    )
