"""Converting a file's source again, to measure what a way to lose less would gain."""

import collections
import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.abilities import Remedy
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.programs import Arrays, Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization.advice import ConversionTrial
from pyiree_tf_support.diagnosis.quantization.loss_facts import AdvisedFile
from pyiree_tf_support.diagnosis.quantization.lost_parts import LostPart, OutputPair
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.models.variables import to_array
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.recording import CallRecord

# Of the time that is left. A conversion may take this much, and scoring it takes the rest.
_SHARE_OF_TIME = 0.8
# Of a file's hash. That tells apart the few files that one folder gets.
_DIGITS_IN_A_NAME = 8


@dataclasses.dataclass
class FreshConversion:
  """The `SourceConverter` for one method of a TensorFlow model.

  Attributes:
    fresh_build: The backend that converts the source again.
    executable: The file, with its model.
    step: Any call of the method.
    folder: Where a file that does better is kept.
  """

  fresh_build: Backend
  executable: Executable
  step: ModuleCall
  budget: Budget
  folder: Path
  _last: tuple[bytes, AdvisedFile] | None = None

  def code_for(self, remedy: Remedy) -> str | None:
    offer = abilities.with_less_loss(self.fresh_build, remedy)
    return offer[1] if offer else None

  def measure(
    self,
    remedy: Remedy,
    calibration: Sequence[Arrays],
    scored: Sequence[Arrays],
    parts: Sequence[LostPart],
  ) -> ConversionTrial:
    budget, step = self.budget, self.step
    budget.begin("converting the source as the advice says")
    # The model has only this method, since each signature would need samples of its own.
    model = Model(self.executable.model.source, [step.method])
    graph = model.bind(step.method, step.inputs, step.kwargs).graph
    names = interfaces.input_names(graph, model.instance)[0]
    samples = [(graph.name, dict(zip(names, inputs, strict=True))) for inputs in calibration]
    offer = abilities.with_less_loss(self.fresh_build, dataclasses.replace(remedy, samples=samples))
    assert offer
    backend, _ = offer
    settings = self.executable.job.settings
    limit = min(settings.compile_timeout, budget.remaining * _SHARE_OF_TIME)
    job = Job(dataclasses.replace(settings, compile_timeout=limit), "advice")
    runner = Runner(model, NamedBackend("advice", "advice", backend), job)
    trial = _score(runner, graph, scored, parts, budget)
    built = Path(runner.executable.file_functions()[graph].program.file)
    content = built.read_bytes()
    # With its content in its name, it takes the place of no other file.
    digest = hashlib.sha256(content).hexdigest()[:_DIGITS_IN_A_NAME]
    path = self.folder / f"advised_{remedy.scheme}_{digest}{built.suffix}"
    self._last = content, AdvisedFile(str(path), len(content), trial.snr_db, calls=len(scored))
    return trial

  def keep(self) -> list[AdvisedFile]:
    assert self._last
    content, advised = self._last
    path = Path(advised.path)
    try:
      if not path.exists():
        path.write_bytes(content)
      return [advised] if path.read_bytes() == content else []
    except OSError:  # The advice stands without it.
      return []


def _score(
  runner: Runner, graph: Graph, samples: Sequence[Arrays], parts: Sequence[LostPart], budget: Budget
) -> ConversionTrial:
  """Runs the samples, and measures the float outputs and these parts of them against the source."""
  pairs: dict[int, list[OutputPair]] = {part.position: [] for part in parts}
  signals: dict[int, float] = collections.defaultdict(float)
  errors: dict[int, float] = collections.defaultdict(float)
  for inputs in samples:
    budget.check()
    expected_outputs = [to_array(tensor) for tensor in graph.function(*inputs)]
    runner.reinitialize()  # A fused LSTM would start from the state of the sample before.
    outputs = runner.session.call(graph, inputs, CallRecord())
    for position, (actual, expected) in enumerate(zip(outputs, expected_outputs, strict=True)):
      if position in pairs:
        pairs[position].append(OutputPair(np.array(actual), expected))
      if expected.dtype.kind == "f" and actual.shape == expected.shape:
        signals[position] += margins.energy(expected)
        errors[position] += margins.energy(actual - expected)
  if not signals:
    raise Undecided("no output is a float")
  again = [part.lost_again(pairs[part.position]) for part in parts]
  return ConversionTrial(
    snr_db=min(margins.decibels(signals[position], errors[position]) for position in signals),
    parts_snr_db=min((part.snr_db_in(pairs[part.position]) for part in parts), default=None),
    still_lost=[part for part in again if part],
  )
