"""A TensorFlow model as a `Reference`."""

from collections.abc import Mapping

from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.engine.pass_rule import origins
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.reference import Reference, ReferenceExaminer
from pyiree_tf_support.engine.validation.specs import Interface
from pyiree_tf_support.engine.validation.tensorflow_model.methods import ValidatedMethod, last_graph
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values.origin import Origin


class ModelReference(Reference):
  """One method of a model, on the reference backend. The runner's state is this one's to use."""

  kind = ReferenceKind.MODEL
  may_reuse_arrays = False

  def __init__(self, runner: Runner, method: ValidatedMethod, examiner: ReferenceExaminer) -> None:
    self._runner = runner
    self._method = method
    self.id = runner.id
    self.name = runner.executable.model.name
    self.specs = method.specs
    self.examiner = examiner

  def answer(self, call: Call) -> Outputs:
    return self._method.run(self._runner, call, CallRecord())

  def reset(self) -> None:
    self._runner.reinitialize()

  def answer_afresh(self, call: Call) -> Outputs:
    # This runs on a copy. The examiner asks our runner which graphs ran, and a reset clears that.
    return self._method.run(self._runner.fresh(), call, CallRecord())

  def writes_state(self) -> bool:
    return bool(self._runner.binder.written)

  def origins(self) -> Mapping[str, Origin]:
    return origins.origins_of(last_graph(self._runner))

  def interface(self) -> Interface:
    model, graph = self._runner.executable.model, last_graph(self._runner)
    others = [name for name, method in model.methods.items() if method.name != graph.name]
    return {**model.interface(graph), "others": others}
