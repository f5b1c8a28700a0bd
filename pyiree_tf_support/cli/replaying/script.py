"""A trace's calls as steps on compiled programs, and running them."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.base import Instance, Job, Program
from pyiree_tf_support.backends.settings import Settings
from pyiree_tf_support.cli.replaying.runtimes import Runtime
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.failure import BackendError, Failure, Stage, Status
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import structure
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.tolerance import BY_DTYPE


@dataclasses.dataclass(frozen=True)
class Step:
  """One call of one program's function. Values are named, and results name new ones.

  Attributes:
    program: Its position in the script's programs.
    assumes: Pairs of values that must agree: a state, and what the compiler took it to be.
  """

  program: int
  function: str
  arguments: Sequence[str]
  results: Sequence[str]
  assumes: Sequence[Sequence[str]] = ()


@dataclasses.dataclass(frozen=True)
class Script:
  """How one backend runs a trace.

  Attributes:
    calls: The steps of each call. The call's outputs are the first results of its last step.
    values: The values that no step makes: inputs, constants and initial state.
    tolerance: The backend's own `(rtol, atol)`.
  """

  backend_id: str
  runtime: Runtime
  programs: Sequence[Program]
  calls: Sequence[Sequence[Step]]
  values: Mapping[str, np.ndarray]
  tolerance: tuple[float | None, float | None] = (None, None)
  route: str | None = None


def run(script: Script, reference: Trace, settings: Settings) -> Trace:
  """Returns the trace that the programs give. It ends with the first call that fails."""
  fields = {
    "module_name": reference.module_name,
    "function_name": reference.function_name,
    "backend_name": script.backend_id,
    "backend_id": script.backend_id,
    "backend_tolerance": script.tolerance,
  }
  trace, machine = Trace(None, None, _load_dict=fields), _Machine(script, settings)
  for expected, steps in zip(reference.calls, script.calls, strict=True):
    call = ModuleCall(expected.method, (), None, rtol=expected.rtol, atol=expected.atol)
    call.inputs, call.kwargs = expected.inputs, expected.kwargs
    trace.calls.append(call)
    try:
      results = [machine.run(step) for step in steps][-1]
    except BackendError as error:
      call.failure = Failure.of(error)
      break
    call._set_result(structure.fill(expected.result, results))
  return trace


class _Machine:
  def __init__(self, script: Script, settings: Settings) -> None:
    self._programs, self._values = script.programs, dict(script.values)
    self._job = Job(settings, script.backend_id)
    self._instances: dict[int, Instance] = {}

  def run(self, step: Step) -> Sequence[np.ndarray]:
    for state, assumed in step.assumes:
      if found := first_difference(self._values[assumed], self._values[state], BY_DTYPE, ""):
        summary = f"earlier calls left a variable with the wrong value: {'; '.join(found.lines)}"
        raise BackendError(Status.MISMATCH, Stage.RUN, summary)
    if step.program not in self._instances:
      self._instances[step.program] = self._programs[step.program].load(self._job)
    arguments = [self._values[name] for name in step.arguments]
    results = self._instances[step.program].call(step.function, arguments, CallRecord())
    if len(results) != len(step.results):
      summary = f"got {len(results)} results, not {len(step.results)}"
      raise BackendError(Status.ERROR, Stage.RUN, summary)
    self._values.update(zip(step.results, results, strict=True))
    return results


def output_count(call: ModuleCall) -> int:
  return sum(leaf is not None for leaf in structure.leaves(call.outputs))
