"""The way into a validation whose reference is a TensorFlow model."""

from collections.abc import Sequence

from pyiree_tf_support.engine.model_under_test import ModelUnderTest, Runners
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.validation.recorder import Recorder
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.tensorflow_model import methods
from pyiree_tf_support.engine.validation.tensorflow_model.model_validation import (
  ModelValidation,
  model_of,
)
from pyiree_tf_support.engine.validation.whole_validation import WholeValidation
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings


def validation_of(
  request: Request,
  subject: ModelUnderTest | Runners,
  settings: Settings,
  test: Test,
  progress: Progress,
) -> WholeValidation:
  """Returns the validation of the one method that a request names, or of all that it does."""

  def of_method(request: Request, test: Test, recorder: Recorder | None) -> ModelValidation:
    if request.run is None:
      return ModelValidation(request, subject, settings, test, progress, recorder)
    from pyiree_tf_support.engine.validation.tensorflow_model import loop_validation

    return loop_validation.ModelLoopValidation(request, subject, settings, test, progress, recorder)

  def output_names(name: str) -> Sequence[str]:
    model = model_of(subject)
    graph = methods.declared_graph(model, methods.choose_method(model, name))
    return interfaces.output_names(graph.template) if graph else ()

  return WholeValidation(request, test, of_method, output_names)
