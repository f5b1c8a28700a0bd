"""The words for a model's inputs from files, its export, and changes to it."""

from collections.abc import Iterator

from pyiree_tf_support.models import notes
from pyiree_tf_support.reports.words.table import words_for


@words_for.register
def _input_given_by_position(fact: notes.InputGivenByPosition) -> Iterator[str]:
  yield f"By position, {fact.input} is {fact.stored}."


@words_for.register
def _input_converted(fact: notes.InputConverted) -> Iterator[str]:
  yield (
    f"{fact.stored} was converted from {fact.stored_dtype} to {fact.dtype}, "
    f"the dtype of {fact.input}."
  )


@words_for.register
def _loaded_model_exported_again(fact: notes.LoadedModelExportedAgain) -> Iterator[str]:
  yield (
    "The loaded SavedModel was exported again, which can repair it. To test the folder "
    "itself, give its path as the model."
  )


@words_for.register
def _untracked_variable_exported(fact: notes.UntrackedVariableExported) -> Iterator[str]:
  yield (
    f"tf.saved_model.save would refuse this model, since {fact.variable} is not tracked. Assign it "
    "or its layer to an attribute, as in self.layer = layer."
  )


@words_for.register
def _keras_variables_listed(fact: notes.KerasVariablesListed) -> Iterator[str]:
  yield (
    "LiteRT was given an export that lists the Keras variables. With tf.saved_model.save alone its "
    "converter loses their values, so export with keras.export.ExportArchive."
  )


@words_for.register
def _variable_changed(fact: notes.VariableChanged) -> Iterator[str]:
  yield f"the variable {fact.variable}"


@words_for.register
def _graphs_changed(fact: notes.GraphsChanged) -> Iterator[str]:
  yield "what the model's methods trace to (unless only their first trace differs)"
