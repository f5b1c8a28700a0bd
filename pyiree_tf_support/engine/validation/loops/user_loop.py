"""A user's function that makes the calls for one sample."""

import contextlib
import dataclasses
import functools
import inspect
import os
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.datasets import loading
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs, StepCall
from pyiree_tf_support.engine.validation.loops import returned
from pyiree_tf_support.engine.validation.reference import BadReferenceError
from pyiree_tf_support.engine.validation.specs import MethodSpecs, OutputSpec
from pyiree_tf_support.support import corrections, python_files
from pyiree_tf_support.support.errors import CallError, UsageError, summarize_exception
from pyiree_tf_support.values import composites, structure

# The most calls for one sample, which ends a loop that never would. An hour of 10 ms frames fits.
MAX_CALLS = 1_000_000

# Returns the step that a call is, or raises `CallError`. It also gets the caller's variables.
StepMaker = Callable[[StepCall, Mapping[str, object]], LoopStep]


class LoopError(BadReferenceError):
  """The user's loop has raised an error of its own, or has made a call that does not fit."""


class TooManyCalls(LoopError):
  """The loop does not seem to end."""


class _LoopStopped(BaseException):
  """A call has failed. It is no `Exception`, so that a loop's own `except` does not hide it."""


class LoopFunction(NamedTuple):
  """The user's function, with what messages call it."""

  name: str
  function: Callable[..., object]


def open_function(given: object) -> LoopFunction:
  """Returns the function that `run` is, or names as `file.py:function`."""
  if isinstance(given, (str, os.PathLike)):
    path, attribute = loading.path_and_name(given)
    if not path.is_file():
      raise UsageError(f"{path} does not exist. Give --run as file.py:function.").fixed_by(
        corrections.for_path(path)
      )
    if not attribute:
      raise UsageError(f"Say which function of {path} is the loop: --run {path}:name")
    with loading.running_users_code(path, attribute):
      name, function = f"{path.name}:{attribute}", python_files.take(path.absolute(), attribute)
  else:
    name, function = getattr(given, "__name__", type(given).__name__), given
  if not callable(function):
    raise UsageError(f"--run needs a function of a module and a sample, not {function!r:.60}.")
  return LoopFunction(name, function)


def specs_of(loop: LoopFunction) -> MethodSpecs:
  """Returns the loop as a method, whose inputs are its parameters after the module."""
  parameters = inspect.signature(loop.function).parameters.values()
  positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
  needed = [each.name for each in positional[1:] if each.default is each.empty]
  takes_any_number = any(each.kind == each.VAR_POSITIONAL for each in parameters)
  if len(positional) < 2 and not takes_any_number:
    raise UsageError(
      f"{loop.name} must take the module and then the sample, as in def loop(module, x)."
    )
  names = [] if takes_any_number else needed or [positional[1].name]
  inputs = [Wanted([name]) for name in names]
  # What it returns is not known yet. Class names in the labels are numbered, as for scores.
  return MethodSpecs(loop.name, inputs, outputs=[OutputSpec("float32")])


@dataclasses.dataclass(frozen=True)
class UserLoop:
  """A loop that can run on any side.

  Attributes:
    seed: Python's and numpy's generators start from this on each side, so sampling draws alike.
  """

  given: LoopFunction
  make_step: StepMaker
  seed: int

  @property
  def name(self) -> str:
    return self.given.name

  def run(
    self, sample: Call, answer: Callable[[LoopStep], Outputs], max_calls: int = MAX_CALLS
  ) -> Outputs:
    """Returns what the loop does for a sample. It raises what `answer` does, or `LoopError`."""
    calls = _LoopCalls(self, sample, answer, max_calls)
    result = None
    try:
      with _seeded(self.seed + int(sample.samples.indices[0])):
        result = self.given.function(_LoopModule(calls), *sample.copied().inputs)
    except _LoopStopped:
      if calls.error is None:
        raise LoopError(
          f"{self.name} calls a module that it has kept from an earlier run, which may be another "
          "file's. Use only the module that it is given."
        ) from None
    except (Exception, SystemExit) as error:  # A script's own exit code must not become ours.
      if calls.error is None:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        raise self.error_at(frames, sample, summarize_exception(error)) from error
    finally:
      calls.has_ended = True
    if calls.error:
      raise calls.error
    try:
      return returned.outputs_in(result, keeps_float64=calls.has_float64)
    except ValueError as error:
      raise LoopError(
        f"For sample {sample.samples.name(0)}, {self.name} {error}. Return what is to be scored: "
        "an array, or a list or a dict of arrays."
      ) from None

  def error_at(self, frames: Sequence[traceback.FrameSummary], sample: Call, why: str) -> LoopError:
    """Returns an error that names the last line of the loop's own file among these frames."""
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    line = ""
    if own:
      line = f" at {Path(own[-1].filename).name}:{own[-1].lineno}"
      line += f" ({own[-1].line})" if own[-1].line else ""
    return LoopError(f"{self.name} fails on sample {sample.samples.name(0)}{line}: {why}")


class _LoopCalls:
  """Makes the calls of one run of a loop.

  Attributes:
    error: What ended the run, if a call did.
    has_ended: The run is over, so a module that the loop has kept answers no more.
    has_float64: Whether any call has returned such values.
  """

  def __init__(
    self, loop: UserLoop, sample: Call, answer: Callable[[LoopStep], Outputs], max_calls: int
  ) -> None:
    self._loop = loop
    self._sample = sample
    # A step may be kept, and must not keep a whole clip in memory.
    self._its_name = dataclasses.replace(sample.samples, arrays=[])
    self._answer = answer
    self._max_calls = max_calls
    self._count = 0
    self.error: Exception | None = None
    self.has_ended = False
    self.has_float64 = False

  def make(self, method: str, /, *args: object, **kwargs: object) -> object:
    """Returns a call's results, in arrays that are the loop's own."""
    if self.error is None and not self.has_ended:
      # The loop may write to its arguments afterwards, as to a cache.
      copies = structure.snapshot(composites.taken_apart((args, kwargs)))
      variables = sys._getframe(1).f_locals
      by_id = {id(given): copy for given, copy in zip(args, copies[0], strict=True)}
      named = {name: by_id[id(value)] for name, value in variables.items() if id(value) in by_id}
      try:
        return self._results(StepCall(self._its_name, self._count, method, *copies), named)
      except Exception as error:
        self.error = error
    raise _LoopStopped

  def _results(self, call: StepCall, variables: Mapping[str, object]) -> object:
    self._count += 1
    if self._count > self._max_calls:
      raise TooManyCalls(
        f"{self._loop.name} makes more than {self._max_calls:,} calls for sample "
        f"{call.sample.name(0)}. Give it a limit on its length."
      )
    try:
      step = self._loop.make_step(call, variables)
    except (CallError, UsageError) as error:
      raise self._loop.error_at(_frames_in_the_loop(), self._sample, str(error)) from None
    arrays = [np.array(array) for array in self._answer(step).values()]
    self.has_float64 = self.has_float64 or any(array.dtype == np.float64 for array in arrays)
    return composites.put_together(structure.fill(step.template, arrays))


class _LoopModule:
  """What a loop gets as its module. Any name is taken for a method, until it is called."""

  def __init__(self, calls: _LoopCalls) -> None:
    self._calls = calls

  def __getattr__(self, name: str) -> Callable[..., object]:
    if name.startswith("__") or name == "_calls":
      raise AttributeError(name)
    return functools.partial(self._calls.make, name)

  @property
  def __call__(self) -> Callable[..., object]:
    """As a property, it puts no frame between the loop and `make`, which reads its caller's."""
    return functools.partial(self._calls.make, "__call__")


def _frames_in_the_loop() -> list[traceback.FrameSummary]:
  """Returns the stack from the user's function on."""
  stack = traceback.extract_stack()
  runs = [i for i, frame in enumerate(stack) if (frame.filename, frame.name) == (__file__, "run")]
  return stack[runs[-1] + 1 :] if runs else []


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
  """Seeds the generators for a block, and puts them back, since the data set may draw on them."""
  of_python, of_numpy = random.getstate(), np.random.get_state()
  random.seed(seed)
  np.random.seed(seed % 2**32)
  try:
    yield
  finally:
    random.setstate(of_python)
    np.random.set_state(of_numpy)
