"""LiteRT as a backend: its converter, and by default its interpreter."""

import copy
import dataclasses
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend, PredecessorView
from pyiree_tf_support.backends.compiling.compiler import CompilerTraits
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.notes import Attribution, ConverterAddedState, OtherOrderInFile
from pyiree_tf_support.backends.core.programs import Arrays, Job, MadeCall, Program
from pyiree_tf_support.backends.litert import litert_recipe, tflite
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.backends.runtimes.standalone import Standalone, copy_standalone
from pyiree_tf_support.backends.workers.launchers import PythonCommand
from pyiree_tf_support.support import folders, tf_release
from pyiree_tf_support.support.errors import Stage, setup_error
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.graph import Graph
  from pyiree_tf_support.models.unit import Unit


class LiteRtBackend(
  Backend,
  abilities.AdvisesOnQuantization,
  abilities.AttributesFaults,
  abilities.BuildsAfresh,
  abilities.WritesReproducers,
  abilities.WritesScripts,
):
  """LiteRT, with built-in ops only.

  Args:
    delegates: Whether the interpreter applies its default delegate, XNNPACK.
    converter_options: Attributes to set on the `TFLiteConverter`, such as
      `{"optimizations": [tf.lite.Optimize.DEFAULT], "target_spec.supported_types": [tf.float16]}`.
      With a `representative_dataset`, `denylisted_nodes` names the ops that are to stay in float.
    python: A command that starts the Python to run the files in, such as `"ssh board python3"`.
  """

  runtime: Runtime
  reader: CompiledFileReader | None = tflite.TfliteFileReader()
  traits = CompilerTraits(
    saved_model_entries=("signature",),
    loses_keras_weights=True,
    ops_only_in_patterns=("Erf", "Erfc"),  # Within GELU.
    converts_in_worker=True,
  )
  predecessor = PredecessorView("TfLiteCompiledModule")

  def __init__(
    self,
    *,
    delegates: bool = True,
    converter_options: Mapping[str, Any] | None = None,
    python: PythonCommand | None = None,
  ) -> None:
    self.delegates = delegates
    self.converter_options = dict(converter_options or {})
    self.runtime = tflite.on_cpu(delegates).in_python(python)

  @property
  def quantizes(self) -> bool:  # type: ignore[override]
    return bool(self.converter_options.get("optimizations"))

  def unavailable_reason(self) -> str | None:
    return self.runtime.unavailable_reason() or _why_converter_is_missing()

  def start_converter(self, unit: "Unit", job: Job) -> None:
    if _why_converter_is_missing():
      return
    from pyiree_tf_support.backends.litert import convert

    convert.start_converter(unit, self.converter_options, job)

  def configuration(self, settings: Settings) -> object:
    if _why_converter_is_missing():
      return None
    from pyiree_tf_support.backends.litert import convert

    if not convert.are_plain(self.converter_options):
      return uuid.uuid4()  # Nothing would show a change in such options, so always convert again.
    return self.delegates, repr(self.converter_options), toolchain.environment()

  def compile(self, unit: "Unit", job: Job) -> Program:
    # --compile_only, and the diagnosis of a file, compile without asking whether it can run.
    if reason := _why_converter_is_missing():
      raise setup_error(Stage.COMPILE, reason)
    from pyiree_tf_support.backends.litert import convert

    built = convert.convert(unit, self.converter_options, job)
    published = built.publish(job.backend_dir(unit.folder), [convert.MODEL, convert.LOG])
    built.raise_failure(published)
    # The predecessor's paths name no backend, so only the default conversion is put there.
    if job.module_dir and not self.converter_options:
      _link_file_for_each_method(published / convert.MODEL, unit, job.module_dir)
    signatures = built.details["signatures"]
    entries = unit.source.entries if unit.source else {}
    layouts = {name: convert.layout_of(entry, signatures) for name, entry in entries.items()}
    program = self.runtime.make_program(
      built.folder / convert.MODEL,
      {"output_dtypes": unit.output_dtypes(), "layouts": layouts},
      path=published / convert.MODEL,
    )
    if isinstance(program, tflite.TfliteProgram):  # On a user's runtime it is another class.
      program.unit = unit
    program.notes = {
      graph.entry: _order_notes(graph, layouts.get(graph.entry), signatures)
      for graph in unit.graphs
    }
    if built.details["state_tensors"]:
      program.warnings = {graph.entry: [ConverterAddedState()] for graph in unit.graphs}
    return program

  def script(self, settings: Settings, route: str | None) -> str | None:
    # The script converts with the default options, so it could not show a bug that needs others.
    return None if self.converter_options else litert_recipe.for_a_module(self.delegates)

  def standalone(
    self, executable: Executable, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Writes a reproducer's program and runtime in `folder`, and returns how to run them.

    The program is the `.tflite`. If converting failed, it is a SavedModel that each run converts.
    """
    # A reproducer that converts would use the default options, so others rule that out.
    if calls[-1].record.invocation or self.converter_options:
      return copy_standalone(calls, folder)
    from pyiree_tf_support.backends.compiling import export
    from pyiree_tf_support.backends.litert import convert

    return export.standalone(
      executable,
      calls[-1],
      folder,
      worker_class=f"{__package__}.converting_runtime:ConvertingRuntime",
      options={},
      packages=[tflite.PACKAGE],
      signature=convert.signature,
    )

  def attribute(
    self,
    calls: Sequence[MadeCall],
    job: Job,
    is_right: Callable[[Arrays], bool],
    op_type: str | None,
  ) -> Attribution | None:
    from pyiree_tf_support.backends.litert import attribution

    return attribution.attribute(calls, job, is_right, op_type)

  def with_source(
    self, standalone: Standalone, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Adds the SavedModel and a script that converts it, so that a fix in the converter shows.

    The script uses the default options, so nothing is added for a file that was made with others.
    """
    from pyiree_tf_support.backends.litert import attribution

    last = calls[-1].record.invocation
    if self.converter_options or not last:
      return standalone
    script = attribution.write_source(last.program.unit, folder)
    return dataclasses.replace(standalone, converter=script)

  def fresh_build(self) -> "LiteRtBackend | None":
    """Returns the backend in float, to compare a quantised file with. None if it is in float."""
    if not self.quantizes:
      return None
    backend = copy.copy(self)
    backend.converter_options = {}
    return backend

  def with_less_loss(self, remedy: abilities.Remedy) -> tuple[Backend, str] | None:
    """Returns a backend on which to try a remedy, and the converter code to show the user."""
    if _why_converter_is_missing():
      return None
    from pyiree_tf_support.backends.litert import remedies

    options, code = remedies.settings(remedy)
    backend = LiteRtBackend(delegates=self.delegates, converter_options=options)
    backend.runtime = self.runtime
    return backend, code


class LiteRtOnOtherRuntime(LiteRtBackend):
  """LiteRT's converter, in float, with another runtime in place of the interpreter.

  It is the backend of a runtime's name. A diagnosis uses it too, so that the ops which it tries run
  on the kernels that were wrong. It offers nothing that would run them on the interpreter.
  """

  def __init__(self, runtime: Runtime) -> None:
    super().__init__()
    self.runtime = runtime

  def script(self, settings: Settings, route: str | None) -> None:
    return None

  def attribute(self, *arguments: Any, **keywords: Any) -> None:
    return None

  def with_less_loss(self, remedy: abilities.Remedy) -> None:
    return None


def _why_converter_is_missing() -> str | None:
  """Returns a message if this release of TensorFlow has no `tf.lite` converter, and else None."""
  return None if tf_release.has_lite_converter() else tf_release.lacks("tf.lite, the converter")


def _link_file_for_each_method(model: Path, unit: "Unit", module_dir: Path) -> None:
  """Makes the file appear where the predecessor kept one for each method."""
  for graph in unit.graphs:
    folders.link(model, module_dir / "tflite" / f"{text.file_name(graph.name)}.tflite")


def _order_notes(
  graph: "Graph", layout: Mapping[str, Any] | None, signatures: Mapping[str, Any]
) -> list[OtherOrderInFile]:
  """Returns a note if the file has a method's inputs out of order, and one if its outputs are.

  An app that goes by index, and not by name, would mix those up.

  Args:
    layout: The names of its values, if they are from the user's own signature.
    signatures: For each of the file's signatures, the names of its values in order of index.
  """
  ours = layout or {
    "function": graph.entry,
    "inputs": [f"input_{i}" for i in range(len(graph.specs))],
    "outputs": [f"output_{i}" for i in range(len(graph.output_specs))],
  }
  in_file = signatures.get(ours["function"], {})
  notes = []
  for side in ("inputs", "outputs"):
    names = tuple(name for name in in_file.get(side, ()) if name in ours[side])
    order = tuple(ours[side].index(name) for name in names)
    if list(order) != sorted(order):
      notes.append(OtherOrderInFile(graph.name, side, order, names if layout else ()))
  return notes
