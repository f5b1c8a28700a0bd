"""What a backend has been seen to take and to refuse, so that a hunt spends no time on the rest."""

import collections
import re

from pyiree_tf_support.hunting.program import Line, RandomProgram

_TRIES = 2  # A kind that is refused so often, and was never taken, is given up.


def kind_of(program: RandomProgram, line: Line) -> object:
  """An op, for its dtypes."""
  arrays = [program.values[name] for name in (*line.uses[:1], line.name)]
  return line.function, *(array.dtype.name for array in arrays), max(a.ndim for a in arrays) > 4


def form_of(program: RandomProgram, line: Line) -> object:
  """A kind with its options, and with where its operands come from. Sizes are left out."""
  skeleton = re.sub(r"\[[^a-z]*\]|-?[\d.]+", "", re.sub(r"\b[xt]\d+", "x", line.expression))
  return kind_of(program, line), skeleton, bool(program.open_batch)


class Abilities:
  def __init__(self) -> None:
    self._taken: set[object] = set()
    self._refused_kinds = collections.Counter[object]()
    self._refused_forms: set[object] = set()

  @property
  def refused(self) -> int:
    return len(self._refused_kinds.keys() - self._taken)

  def note(self, program: RandomProgram, runs: bool) -> None:
    """Takes in what became of a program of one line."""
    (line,) = program.lines
    if runs:
      self._taken.add(kind_of(program, line))
    else:
      self._refused_kinds[kind_of(program, line)] += 1
      self._refused_forms.add(form_of(program, line))

  def is_untried(self, program: RandomProgram, line: Line) -> bool:
    kind = kind_of(program, line)
    is_open = kind not in self._taken and self._refused_kinds[kind] < _TRIES
    return is_open and form_of(program, line) not in self._refused_forms

  def runnable(self, program: RandomProgram) -> RandomProgram:
    """Cuts out the lines that would be refused. What used their results takes them as inputs."""
    kept = [
      line.name
      for line in program.lines
      if kind_of(program, line) in self._taken and form_of(program, line) not in self._refused_forms
    ]
    return program if len(kept) == len(program.lines) else program.only(kept, program.outputs)
