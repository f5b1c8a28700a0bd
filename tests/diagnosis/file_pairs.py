"""Comparing the weights of two `.tflite` files, with no validation around it."""

from pyiree_tf_support.backends.core.opened_file import FileFunction
from pyiree_tf_support.backends.litert import signatures, tflite
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget
from pyiree_tf_support.diagnosis.weights import between_files
from pyiree_tf_support.reports.words import sentences


def functions_of(path):
  """Returns each function of a file by name, with its inputs and outputs in that of their names."""
  found = {}
  for name, places in signatures.read(path).places.items():
    inputs, outputs = sorted(places.inputs), sorted(places.outputs)
    layouts = {name: {"function": name, "inputs": inputs, "outputs": outputs}}
    program = tflite.on_cpu().make_program(path, {"output_dtypes": {}, "layouts": layouts})
    found[name] = FileFunction(program, name, range(len(inputs)), range(len(outputs)))
  return found


def budget(seconds=120, memory=1000 * MEGABYTE):
  return Budget(seconds, memory)


def compared(reference, target, **limits):
  """Returns the diagnosis, with its lines."""
  first, second = functions_of(reference), functions_of(target)
  if len(first) == len(second) == 1:
    first = dict(zip(second, first.values(), strict=True))
  found = between_files.compare_weights(
    [(first[name], second[name]) for name in second if name in first],
    budget(**limits),
    only_in_reference=first.keys() - second.keys(),
    only_in_target=second.keys() - first.keys(),
  )
  return sentences.explained(found)
