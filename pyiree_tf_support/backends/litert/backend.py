"""LiteRT as a backend."""

import copy
import dataclasses
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.backend import Attribution, Backend, Remedy
from pyiree_tf_support.backends.base import Arrays, Executable, Job, MadeCall, Program
from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.file_format import FileFormat, Standalone
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.support import folders, tf_release
from pyiree_tf_support.support.errors import Stage, setup_error
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import Invocation
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.models.graph import Graph
  from pyiree_tf_support.models.unit import Unit
RUNTIME = "pyiree_tf_support.backends.litert.runtime:LiteRtRuntime"
_OPENER = "pyiree_tf_support.backends.litert.opened:OpenedTflite"
_RESOLVERS = {True: "AUTO", False: "BUILTIN_WITHOUT_DEFAULT_DELEGATES"}  # With delegates or none.
_SCRIPT = """
from ai_edge_litert.interpreter import Interpreter, OpResolverType

tf.saved_model.save(module, "saved", signatures=f)
content = tf.lite.TFLiteConverter.from_saved_model("saved").convert()
lite = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.{resolver})
results = lite.get_signature_runner()(**{{f"x{{i}}": array for i, array in enumerate(inputs)}})
got = [results[f"output_{{i}}"] for i in range(len(results))]
"""
_FILE_SCRIPT = """
from ai_edge_litert.interpreter import Interpreter, OpResolverType

lite = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.{resolver})
for details, array in zip(lite.get_input_details(), inputs, strict=True):
  lite.resize_tensor_input(details["index"], array.shape)
lite.allocate_tensors()
for details, array in zip(lite.get_input_details(), inputs, strict=True):
  lite.set_tensor(details["index"], array)
lite.invoke()
got = [lite.get_tensor(details["index"]) for details in lite.get_output_details()]
"""
_ADDED_STATE = (
  "ran a file to which the converter has added state, so a second call with the same input may "
  "give another answer. Call each method twice to check that."
)


class _TfliteFormat(FileFormat):
  def timing_setup(self, threads: int) -> str:
    kernels = "XNNPACK" if self.options["delegates"] else "the built-in kernels, without XNNPACK"
    first = f"{self.options['delegate']} and then " if "delegate" in self.options else ""
    return f"{text.count(threads, 'thread')}, {first}{kernels}"


class _TfliteProgram(WorkerProgram):
  takes_threads = True
  unit: "Unit"  # What it was converted from, if that was done here.

  def write_tool_files(self, calls: Mapping[str, Invocation], staging: str, final: str) -> None:
    with folders.creating(f"{staging}/graph_path") as file:
      file.write(os.fsencode(f"{self.path}\n"))


def tflite_format(delegates: bool = True, **delegate: Any) -> FileFormat:
  kind = ("litert", RUNTIME, ".tflite", "ai-edge-litert", {"delegates": delegates, **delegate})
  script = (
    None if delegate.get("delegate") else _FILE_SCRIPT.format(resolver=_RESOLVERS[bool(delegates)])
  )
  return _TfliteFormat(
    *kind, program_class=_TfliteProgram, has_names=True, opener=_OPENER, script=script
  )


class LiteRtBackend(Backend):
  """LiteRT, with built-in ops only.

  Args:
    delegates: Whether the interpreter applies its default delegate, XNNPACK.
    converter_options: Attributes to set on the `TFLiteConverter`, such as
      `{"optimizations": [tf.lite.Optimize.DEFAULT], "target_spec.supported_types": [tf.float16]}`.
      With a `representative_dataset`, `denylisted_nodes` names the ops that are to stay in float.
  """

  saved_model_entries: Sequence[str] = ("signature",)
  ops_only_in_patterns = ("Erf", "Erfc")  # Within GELU.
  converts_in_worker = loses_keras_weights = tflite_serializable = True
  predecessor_class = "TfLiteCompiledModule"

  def __init__(
    self, *, delegates: bool = True, converter_options: Mapping[str, Any] | None = None
  ) -> None:
    self.delegates = delegates
    self.converter_options = dict(converter_options or {})
    self.file_format = tflite_format(delegates)

  @property
  def quantizes(self) -> bool:  # type: ignore[override]
    return bool(self.converter_options.get("optimizations"))

  def version(self) -> str:
    return toolchain.versions("ai-edge-litert")

  def timing_setup(self, settings: Settings, threads: int) -> str:
    return tflite_format(self.delegates).timing_setup(threads)

  def unavailable_reason(self) -> str | None:
    return tflite_format().unavailable_reason() or _lack_of_converter()

  def start_worker(self) -> None:
    tflite_format(self.delegates).start_worker()

  def start_converter(self, unit: "Unit", job: Job) -> None:
    if _lack_of_converter():
      return
    from pyiree_tf_support.backends.litert import convert

    convert.start_converter(unit, self.converter_options, job)

  def configuration(self, settings: Settings) -> object:
    if _lack_of_converter():
      return None
    from pyiree_tf_support.backends.litert import convert

    if not convert.are_plain(self.converter_options):
      return uuid.uuid4()
    return self.delegates, repr(self.converter_options), toolchain.environment()

  def script(self, settings: Settings, route: str | None) -> str | None:
    return (
      None if self.converter_options else _SCRIPT.format(resolver=_RESOLVERS[bool(self.delegates)])
    )

  def standalone(
    self, executable: Executable, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Where the converter has made no file, the reproducer has the source, and converts that."""
    if calls[-1].record.invocation or self.converter_options:
      return super().standalone(executable, calls, folder)
    from pyiree_tf_support.backends.building import export
    from pyiree_tf_support.backends.litert import convert

    runtime = f"{__package__}.converting_runtime:ConvertingRuntime"
    return export.standalone(
      executable, calls[-1], folder, runtime, {}, ["ai-edge-litert"], convert.signature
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
    from pyiree_tf_support.backends.litert import attribution

    if self.converter_options or not (last := calls[-1].record.invocation):
      return standalone
    script = attribution.write_source(last.program.unit, folder)
    return dataclasses.replace(standalone, converter=script)

  def fresh_build(self) -> "LiteRtBackend | None":
    if not self.quantizes:
      return None
    backend = copy.copy(self)
    backend.converter_options = {}
    return backend

  def with_less_loss(self, remedy: Remedy) -> tuple[Backend, str] | None:
    if _lack_of_converter():
      return None
    from pyiree_tf_support.backends.litert import remedies

    options, code = remedies.settings(remedy)
    return LiteRtBackend(delegates=self.delegates, converter_options=options), code

  def compile(self, unit: "Unit", job: Job) -> Program:
    # --compile_only, and the diagnosis of a file, compile without asking whether it can run.
    if reason := _lack_of_converter():
      raise setup_error(Stage.COMPILE, reason)
    from pyiree_tf_support.backends.litert import convert

    built = convert.convert(unit, self.converter_options, job)
    published = built.publish(job.backend_dir(unit.folder), [convert.MODEL, convert.LOG])
    built.raise_failure(published)
    if job.module_dir and not self.converter_options:
      # Where the predecessor kept a model for each method.
      for graph in unit.graphs:
        link = job.module_dir / "tflite" / f"{text.file_name(graph.name)}.tflite"
        folders.link(published / convert.MODEL, link)
    signatures, entries = built.facts["signatures"], unit.source.entries if unit.source else {}
    layouts = {name: convert.layout_of(entry, signatures) for name, entry in entries.items()}
    options = {"output_dtypes": unit.output_dtypes(), "layouts": layouts}
    file, path = built.folder / convert.MODEL, published / convert.MODEL
    program = tflite_format(self.delegates).program(file, options, path=path)
    assert isinstance(program, _TfliteProgram)
    program.unit = unit
    program.notes = {
      graph.entry: list(_order_notes(graph, layouts.get(graph.entry), signatures))
      for graph in unit.graphs
    }
    if built.facts["state_tensors"]:
      program.warnings = dict.fromkeys(program.notes, (_ADDED_STATE,))
    return program


def _lack_of_converter() -> str | None:
  return None if tf_release.has_lite_converter() else tf_release.lacks("tf.lite, the converter")


def _order_notes(
  graph: "Graph", layout: Mapping[str, Any] | None, signatures: Mapping[str, Any]
) -> Iterator[str]:
  """Values are matched by name here, but an app that goes by index would get them mixed up."""
  in_file = signatures.get(layout["function"] if layout else graph.entry, {})
  kinds = (("inputs", "takes", graph.specs), ("outputs", "returns", graph.output_specs))
  for kind, verb, specs in kinds:
    ours = layout[kind] if layout else [f"{kind[:-1]}_{i}" for i in range(len(specs))]
    order = [ours.index(name) for name in in_file.get(kind, ()) if name in ours]
    if order != sorted(order):
      names = f" ({', '.join(ours[position] for position in order)})" if layout else ""
      yield (
        f"by index, the file {verb} the {kind} of {graph.name} in the order "
        f"{', '.join(map(str, order))}{names}. They were matched by name, as an app must too"
      )
