"""A model that a command was given as a file, loaded to be the reference."""

from collections.abc import Sequence

from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.engine.model_under_test import ModelUnderTest
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.tensorflow_model.methods import choose_method
from pyiree_tf_support.engine.validation.tensorflow_model.whole_model import validation_of
from pyiree_tf_support.engine.validation.whole_validation import WholeValidation
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.models.model_files import ModelFile
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings


class LoadedModel:
  """A model with the compiled files that are to be validated against it.

  Attributes:
    methods: Those that were named, or else the usual one.
  """

  def __init__(self, file: ModelFile, request: Request, targets: Sequence[NamedBackend]) -> None:
    try:
      subject = ModelUnderTest(file.source(), may_change=False)
      self.methods = _traced_methods(subject.model, request)
    except UsageError:
      raise
    except (Exception, SystemExit) as error:  # A script's own exit code must not become ours.
      raise file.cannot_load(error) from None
    has_others = self.methods and len(subject.model.distinct_methods()) > 1
    if has_others and not targets:  # Compile no other methods.
      subject = ModelUnderTest(subject.model.source, self.methods, may_change=False)
    subject.files = targets
    subject.has_default_targets = request.save_expected is None
    self._subject = subject

  def validation(
    self, request: Request, settings: Settings, test: Test, progress: Progress
  ) -> WholeValidation:
    return validation_of(request, self._subject, settings, test, progress)


def _traced_methods(model: Model, request: Request) -> list[str]:
  """Chooses the methods and traces them now, so that a mistake in the model is told as that."""
  names = [choose_method(model, name) for name in request.methods]
  if not names and request.run is None:  # A loop chooses its own.
    names = [choose_method(model, None)]
  _ = model.declared_graphs  # Variables that tracing creates must be made in one order.
  for name in names:
    if model.methods[name].parameters:
      model.methods[name].declared_graph()
  return names
