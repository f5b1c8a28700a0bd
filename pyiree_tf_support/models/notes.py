"""What there is to tell of a model: its inputs from files, its export, and changes to it."""

from pyiree_tf_support.support.facts import Fact


class InputGivenByPosition(Fact):
  """An array with no name went to this input. `stored` is its file, with its key if it has one."""

  input: str
  stored: str


class InputConverted(Fact):
  """An array from a file was given the dtype of its input."""

  input: str
  stored: str
  stored_dtype: str
  dtype: str


class ExportWarning(Fact):
  """The user's own export may not work as this library's does. It is said once for all backends."""


class LoadedModelExportedAgain(ExportWarning):
  """A backend got a new export of a SavedModel that the user had loaded."""


class UntrackedVariableExported(ExportWarning):
  """A backend's export has a variable that is no attribute of the model."""

  variable: str


class KerasVariablesListed(ExportWarning):
  """A backend's export lists Keras variables that its converter would otherwise lose."""


class VariableChanged(Fact):
  """A trace function assigned to a variable of the model itself."""

  variable: str


class GraphsChanged(Fact):
  """After a trace function, the model's methods trace to other graphs than those that ran."""
