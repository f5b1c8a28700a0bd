"""`--jobs` on real files: the same figures, no sample lost in silence, and no process left."""

import os
import pathlib
import select
import signal

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.backends.iree import vmfb
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.backends.workers.worker import Workers
from pyiree_tf_support.support.run import RUN
from tests import harness

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(1000, 8)))
WEIGHTS = np.float32(RANDOM.normal(size=(8, 4)))
KILLS_A_WORKER = """
import numpy as np
from pyiree_tf_support.backends.workers.worker import Workers
from pyiree_tf_support.support.run import RUN

def samples():
  for index, sample in enumerate(np.load({path!r})):
    if index == 500:
      added = [(key, worker) for (_, key), worker in RUN.part(Workers).items() if key.lane]
      # They start in any order. A reference file's worker has a name added to its key.
      _, worker = max(added, key=lambda each: isinstance(each[0].key, tuple))
      worker._child.process.kill()
    yield sample
"""
ENDLESS = """
import itertools
import os
import numpy as np

def samples():
  for index, sample in enumerate(itertools.cycle(np.load({path!r}))):
    if index == 500:
      os.write(2, b"under way\\n")
    yield sample
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  """A folder with a model, its float and int8 files, samples and labels."""
  folder = tmp_path_factory.mktemp("files")
  model = tf.Module()
  model.score = tf.function(lambda x: x @ WEIGHTS, input_signature=[tf.TensorSpec([None, 8])])
  tf.saved_model.save(model, str(folder / "saved"), signatures=model.score)
  converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
  (folder / "float.tflite").write_bytes(converter.convert())
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = lambda: ([sample[None]] for sample in X[:800])
  converter.inference_input_type = converter.inference_output_type = tf.int8
  (folder / "int8.tflite").write_bytes(converter.convert())
  np.save(folder / "x.npy", X)
  np.save(folder / "y.npy", X @ WEIGHTS)
  np.save(folder / "labels.npy", (X @ WEIGHTS).argmax(axis=1))
  return folder


@pytest.fixture
def added_workers(monkeypatch):
  """The workers that were started for added lanes."""
  added = []

  def keep(workers, key, worker):
    if key[1].lane:
      added.append(worker)
    dict.__setitem__(workers, key, worker)

  monkeypatch.setattr(Workers, "__setitem__", keep, raising=False)
  return added


@pytest.mark.parametrize(
  ("words", "file_count"),
  [
    (["float.tflite", "int8.tflite"], 2),
    (["saved", "float.tflite", "int8.tflite"], 2),
    (["int8.tflite", "--expected=y.npy"], 1),
    (["int8.tflite", "--labels=labels.npy", "--require=accuracy=0.9"], 1),
  ],
)
def test_the_outcomes_do_not_depend_on_the_jobs(
  cli, files, monkeypatch, added_workers, words, file_count
):
  monkeypatch.chdir(files)
  shown = []
  for jobs in (1, 2):
    ran = cli("validate", *words, "--dataset=x.npy", "--nodiagnose", "--json", "--jobs", jobs)
    assert ran.code == 0 and "fewer workers" not in ran.out, ran
    kept = ("status", "metrics", "worst_samples", "clipped_inputs")
    shown.append([[each[key] for key in kept] for each in ran.json["outcomes"].values()])
  assert shown[0] == shown[1]
  assert [worker.alive for worker in added_workers] == [False] * file_count
  assert not any(variant.lane for _, variant in RUN.part(Workers))


@pytest.mark.parametrize(
  ("words", "status"),
  [
    (["float.tflite", "int8.tflite"], "inconclusive"),  # It is the reference's worker.
    (["int8.tflite", "--expected=y.npy"], "crash"),
  ],
)
def test_a_killed_worker_loses_no_sample_in_silence(
  cli, files, monkeypatch, tmp_path, added_workers, words, status
):
  (tmp_path / "kills.py").write_text(KILLS_A_WORKER.format(path=str(files / "x.npy")))
  monkeypatch.chdir(files)
  ran = cli("validate", *words, f"--dataset={tmp_path}/kills.py:samples", "--json", "--jobs=2")
  (outcome,) = ran.json["outcomes"].values()
  assert (ran.code, outcome["status"]) == (1, status)
  (metrics,) = outcome["metrics"].values()
  assert f"#{metrics['samples']} to #{metrics['samples'] + 31}" in ran.out and "SIGKILL" in ran.out
  assert (outcome["diagnosis"] or {}).get("verdict") in (None, "undetermined")
  assert added_workers and not any(worker.alive for worker in added_workers)


def test_a_written_test_has_the_jobs(cli, files):
  words = [files / "float.tflite", files / "int8.tflite", f"--dataset={files}/x.npy"]
  assert cli("validate", *words, "--jobs=1", "--write_test=shipped_test.py").code == 0
  assert "jobs=1" in pathlib.Path("shipped_test.py").read_text()
  cli("validate", *words, "--jobs=0").refused("from 1 to 128, not 0")


def test_only_our_own_runtimes_on_one_core_run_side_by_side_by_default():
  assert tflite.on_cpu().takes_one_core and vmfb.on("local-sync").takes_one_core
  others = [tflite.on_cpu(delegate="libnpu.so"), vmfb.on(), vmfb.on("vulkan"), Runtime()]
  assert not any(runtime.takes_one_core for runtime in others)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_command(files, tmp_path, ending):
  (tmp_path / "endless.py").write_text(ENDLESS.format(path=str(files / "x.npy")))
  words = [files / "float.tflite", files / "int8.tflite", "--jobs=2"]
  words += [f"--dataset={tmp_path}/endless.py:samples", f"--artifacts_dir={tmp_path}/out"]
  code = """
    import signal
    from pyiree_tf_support.cli import main
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    main.run()
  """
  with harness.start_python(code, "validate", *words, folder=tmp_path) as command:
    assert "under way\n" in command.stdout
    workers = [os.pidfd_open(pid) for pid in harness.descendants(command.pid)]
    command.send_signal(ending)
    printed, _ = command.communicate(timeout=60)
  assert command.returncode in (-ending, 128 + ending) and "Traceback" not in printed
  assert len(workers) >= 4
  for worker in workers:
    has_ended, _, _ = select.select([worker], [], [], 60)
    os.close(worker)
    assert has_ended
