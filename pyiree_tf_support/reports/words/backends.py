"""The words for what compilers and runtimes note as they go."""

from collections.abc import Iterator

from pyiree_tf_support.backends.core import notes
from pyiree_tf_support.backends.core.notes import Clue, ExportCause
from pyiree_tf_support.reports.words.table import sentence, words_for

_EXPORT_CAUSES = {
  ExportCause.STATIC_SHAPES: "--static_shapes changes its signature",
  ExportCause.RUNTIME_CANNOT_RESIZE: "its signature leaves a size open, which the runtime cannot",
  ExportCause.REWRITTEN: "the backend rewrites it",
  ExportCause.NOT_A_SIGNATURE: "it is no signature",
  ExportCause.NO_INPUT_SIGNATURE: "it has no input_signature",
  ExportCause.FOLDER_REFUSED: "the folder is {refusal}",
  ExportCause.FOREIGN_STATE: "a call that ran on another program has changed its variables",
  ExportCause.HIDDEN_VARIABLES: "its own program hides them",
}
_CLUES = {
  Clue.RIGHT_WITHOUT_DELEGATE: "the same file is right without the XNNPACK delegate",
  Clue.RIGHT_ON_REFERENCE_KERNELS: "the same file is right with LiteRT's reference kernels",
  Clue.CANNOT_BE_LOADED: "the runtime cannot even load its file",
  Clue.HAS_ONLY_THAT_OP: "the file has only the op {ops}",
  Clue.WRONG_ON_ALL_KERNELS: (
    "it has made a file of {ops}, which is wrong whichever kernels the runtime runs it with"
  ),
}


@words_for.register
def _compiled_by_method(fact: notes.CompiledByMethod) -> Iterator[str]:
  yield f"compiled a method at a time, after this on the whole module: {fact.failure}"


@words_for.register
def _whole_module_was_fatal(fact: notes.WholeModuleWasFatal) -> Iterator[str]:
  yield f"{fact.backend_id} {sentence(notes.CompiledByMethod(fact.failure))}"


@words_for.register
def _used_own_export(fact: notes.UsedOwnExport) -> Iterator[str]:
  what = "read the variables from" if fact.method is None else f"ran {fact.method} on"
  why = _EXPORT_CAUSES[fact.cause].format(refusal=fact.refusal)
  yield f"{what} this library's own export, and not the SavedModel as it is: {why}."


@words_for.register
def _parameters_found_beside(fact: notes.ParametersFoundBeside) -> Iterator[str]:
  yield f"used the parameters in {fact.archive}, which lies beside it"


@words_for.register
def _note_on_reference(fact: notes.NoteOnReference) -> Iterator[str]:
  yield f"The reference {fact.reference} {sentence(fact.note)}."


@words_for.register
def _weights_cannot_be_read(fact: notes.WeightsCannotBeRead) -> Iterator[str]:
  yield "its weights cannot be read, so only its answers were judged"


@words_for.register
def _parameters_not_used(fact: notes.ParametersNotUsed) -> Iterator[str]:
  yield f"took no parameter from {fact.archive} as it started"


@words_for.register
def _other_order_in_file(fact: notes.OtherOrderInFile) -> Iterator[str]:
  verb = "takes" if fact.side == "inputs" else "returns"
  order = ", ".join(str(position) for position in fact.order)
  if fact.names:
    order += f" ({', '.join(fact.names)})"
  yield (
    f"by index, the file {verb} the {fact.side} of {fact.method} in the order {order}. "
    "They were matched by name, as an app must too"
  )


@words_for.register
def _converter_added_state(fact: notes.ConverterAddedState) -> Iterator[str]:
  yield (
    "ran a file to which the converter has added state, so a second call with the same input may "
    "give another answer. Call each method twice to check that."
  )


@words_for.register
def _reference_used_xla(fact: notes.ReferenceUsedXla) -> Iterator[str]:
  why = f"only XLA can run {fact.op}" if fact.op else fact.error
  yield (
    f"ran {fact.method} through XLA, since TensorFlow's own kernels cannot ({why}). "
    "A fault in XLA would go unseen."
  )


@words_for.register
def _compiled_for_generic_cpu(fact: notes.CompiledForGenericCpu) -> Iterator[str]:
  yield f"Compiled for a generic CPU. Choose one with --iree_compiler_flags={fact.flag}=NAME"


@words_for.register
def _stock_tools_refused(fact: notes.StockToolsRefused) -> Iterator[str]:
  yield str(fact.failure)


@words_for.register
def _stock_tools_need_signature(fact: notes.StockToolsNeedSignature) -> Iterator[str]:
  yield f"{fact.method} has no input_signature"


@words_for.register
def _attribution(fact: notes.Attribution) -> Iterator[str]:
  verdict = "at fault" if fact.is_sure else "most likely at fault"
  why = _CLUES[fact.clue].format(ops=", ".join(fact.ops) or "no ops")
  yield f"The {fact.part} is {verdict}: {why}."
