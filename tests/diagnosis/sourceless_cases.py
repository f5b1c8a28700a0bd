"""Cases for the examination of a file with no source. This loads no TensorFlow."""

import functools

import numpy as np

from pyiree_tf_support.backends.core.opened_file import FileFunction
from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.backends.runtimes.file_reader import DeclaredFunction, Tensor
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget
from pyiree_tf_support.diagnosis.inquiries import sourceless
from pyiree_tf_support.diagnosis.inquiries.function_findings import ReproducerOrder
from pyiree_tf_support.diagnosis.quantization.worst_calls import ExaminedOutput, WorstCall
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import CallRecord

JOB = Job(Settings(), "shipped")


def bound(file):
  """Returns a file of one float input and output as a `SourcelessFile`, and as a function."""
  read = (file if isinstance(file, PrebuiltBackend) else PrebuiltBackend(file)).read()
  *_, name = read.functions
  interface = {"functions": [name], "inputs": {"names": [["x"]]}, "outputs": {"names": [["y"]]}}
  floats = [Tensor(None, "float32", None)]
  key = read.bind(interface, DeclaredFunction(floats, floats), name)
  function = FileFunction(read.for_weights(), name, [0], [0])
  loaded = read.load(JOB)
  return (
    sourceless.SourcelessFile(function, functools.partial(read.unquantized_calls, key)),
    lambda x: loaded.call(key, [x], CallRecord())[0],
  )


def case_of(file, samples, reference=None, expected=None, folder=None, **fields):
  """Holds a file to a `reference` file, or else to `expected` outputs, or else to nothing."""
  target, run = bound(file)
  original = None
  if reference:
    original, run_reference = bound(reference)
    expected = run_reference(samples)
  actual = run(samples)
  order = [0, 1]
  if expected is not None:
    order = np.argsort(-np.abs(actual - expected).reshape(len(samples), -1).max(axis=1))[:2]
  worst = []
  for row in order:
    right = None if expected is None else expected[[row]]
    worst.append(WorstCall([samples[[row]]], [ExaminedOutput(0, "y", actual[[row]], right)]))
  return sourceless.SourcelessCase(
    target,
    original,
    input_names=["x"],
    worst=worst,
    drawn=[[sample[None]] for sample in samples],
    reproducer=folder and ReproducerOrder(JOB, folder, sentences.lines_of),
    **fields,
  )


def diagnosis_of(case, seconds=60):
  return sentences.explained(sourceless.diagnose(case, Budget(seconds, 2000 * MEGABYTE)))
