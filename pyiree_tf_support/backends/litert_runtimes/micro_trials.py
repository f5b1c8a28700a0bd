"""Trying files on TensorFlow Lite Micro, in its worker.

Micro aborts on much that it does not expect, so each trial is made in a forked child. The answers
are plain values, since the process that asks may not import Micro.
"""

import contextlib
import faulthandler
import functools
import os
import re
import signal
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tflite_micro import runtime as micro
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from pyiree_tf_support.backends.litert_runtimes.micro_interpreter import (
  ARENA_LIMIT,
  lines_of,
  name_in,
)
from pyiree_tf_support.backends.workers.printed import Printed

# In seconds. One op of a model for a microcontroller takes far less.
_TRIAL_TIMEOUT = 20
# In bytes. Micro aligns the arena to this, so no finer size means anything.
_ALIGNMENT = 16
# What is in the inputs of a trial. Zero is a valid index, and one is a valid divisor.
_FILLS = (0, 1)


def try_op(content: bytes, runs: bool) -> tuple[str | None, bool, list[str]]:
  """Loads a file of one op, and then calls it if it `runs`.

  Returns the step that failed (`load`, `call` or None), whether by a crash, and what Micro printed.
  """
  code, printed = _in_a_child(functools.partial(_load, content, ARENA_LIMIT))
  if code:
    return "load", code < 0, printed
  if not runs:
    return None, False, []
  for fill in _FILLS:
    code, printed = _in_a_child(functools.partial(_call, content, fill))
    if code in (0, -signal.SIGALRM):  # To be slow is no refusal.
      return None, False, []
  return "call", code < 0, printed


def arena_of(path: str) -> tuple[int, int] | None:
  """Returns the least bytes of arena in which a file loads, and the bits of this build's pointers.

  The allocator reports what it keeps. Planning takes more for a while, so sizes are tried from
  there upwards. It returns None for a file that does not load.
  """
  content = Path(path).read_bytes()
  _, printed = _in_a_child(lambda: _load(content, ARENA_LIMIT).print_allocations())
  reported = re.search(r"Arena allocation total (\d+)", "\n".join(printed))
  if not reported:
    return None

  def fits(size: int) -> bool:
    return _in_a_child(functools.partial(_load, content, size))[0] == 0

  enough = int(reported[1]) + -int(reported[1]) % _ALIGNMENT
  step = _ALIGNMENT
  while enough < ARENA_LIMIT and not fits(enough):
    step *= 2
    enough += step
  while step > _ALIGNMENT:  # A size that is less by `step` is known to be too small.
    step //= 2
    if fits(enough - step):
      enough -= step
  return enough, 8 * struct.calcsize("P")


def contents_of(path: str) -> tuple[list[str], int]:
  """Returns the names of the ops in all of a file's subgraphs, and the number of its variables."""
  model = micro.convert_bytearray_to_object(Path(path).read_bytes())
  names = set()
  for graph in model.subgraphs:
    for operator in graph.operators or ():
      code = model.operatorCodes[operator.opcodeIndex]
      name = name_in(schema.BuiltinOperator, micro.get_builtin_code_from_operator_code(code))
      names.add(code.customCode.decode(errors="replace") if name == "CUSTOM" else name)
  return sorted(names), micro.count_resource_variables(model)


def _load(content: bytes, arena: int) -> micro.Interpreter:
  return micro.Interpreter.from_bytes(content, arena_size=arena)


def _call(content: bytes, fill: int) -> None:
  interpreter = _load(content, ARENA_LIMIT)
  for position in range(schema.Model.GetRootAs(content).Subgraphs(0).InputsLength()):
    with contextlib.suppress(ValueError):  # The Python wrapper rejects one that has no elements.
      details = interpreter.get_input_details(position)
      interpreter.set_input(np.full(details["shape"], fill, details["dtype"]), position)
  interpreter.invoke()


def _in_a_child(action: Callable[[], object]) -> tuple[int, list[str]]:
  """Returns the exit code of a child that takes an action, and the lines that Micro printed."""
  with Printed() as printed:
    child = os.fork()
    if child == 0:
      try:
        faulthandler.disable()
        signal.alarm(_TRIAL_TIMEOUT)
        action()
        os._exit(0)
      finally:
        os._exit(1)
    _, status = os.waitpid(child, 0)
  return os.waitstatus_to_exitcode(status), lines_of(printed)
