"""From the evidence on a file to a diagnosis: its causes, their places, and what to do."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.backend import Backend
from pyiree_tf_support.backends.base import Arrays
from pyiree_tf_support.diagnosis import wording
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.graph import source_lines
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.quantization import advice, calibration, noise
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.values import text

if TYPE_CHECKING:
  from pyiree_tf_support.diagnosis.quantization.examiner import Measured

# Of two causes, the earlier here is the verdict.
ORDER = ("fault", "different_model", "undetermined", "calibration", "quantization")
_FLOOR = 20.0  # In decibels. With no requirement to go by, a loss beyond this is too large.
_PRICED = 8  # The samples on which each op's share of the loss is found.
_SHOWN = 4


@dataclasses.dataclass
class _Cause:
  verdict: str
  lines: list[str]
  node: Node | None = None


class FileVerdict:
  """A step that cannot be finished leaves a doubt, and keeps what the earlier ones found.

  Attributes:
    wrong: The first kernel that is at fault, if it is wrong on its own too.
  """

  def __init__(self, found: Examination, fresh_build: Backend | None, is_prebuilt: bool) -> None:
    self.found, self._fresh, self._is_prebuilt = found, fresh_build, is_prebuilt
    self._causes: list[_Cause] = []
    self._measured: dict[int, Measured] = {}
    self._shares: dict[int, float] = {}
    self._marks: dict[int, str] = {}
    self._in_float: Sequence[str] = ()
    self._excused: list[WrongKernel] = []
    self._layer_of = source_lines.layer_finder(found.executable.model.instance)
    self.wrong: WrongKernel | None = None

  def reach(self, draw: Sequence[Arrays], is_too_lossy: bool | None) -> Diagnosis:
    found = self.found
    for step in (found.check_worst_calls, functools.partial(self._survey, draw)):
      try:
        step()
      except Undecided as error:
        found.doubts.append(str(error))
        break
    self._report_differences()
    try:
      self._report_kernels()
      found.doubts += self._hidden_parts()
      if self._measured and found.graph.is_quantized:
        self._report_loss(is_too_lossy)
    except Undecided as error:
      found.doubts += [str(error)] * (str(error) not in found.doubts)
    if found.doubts:
      self._causes.append(_Cause("undetermined", [f"Undetermined: {d}" for d in found.doubts]))
    return self._diagnosis()

  def _survey(self, draw: Sequence[Arrays]) -> None:
    self.found.survey(draw)
    self._measured = self.found.examiner.measurements()

  def _diagnosis(self) -> Diagnosis:
    causes = sorted(self._causes, key=lambda cause: ORDER.index(cause.verdict))
    first = causes[0] if causes else _Cause("undetermined", [])
    place: dict[str, Any] = {}
    if node := first.node:
      place = {"op_type": node.type, "op_name": node.name, "layer": self._layer(node)}
      place["source"] = source_lines.source_of(node)
    if first.verdict == "fault":
      place["scope"] = "op" if self.wrong else "fused"
      place["at_fault"] = "runtime" if "fault" in self._marks.values() else "converter"
    return Diagnosis(
      first.verdict,
      **place,
      reason="; ".join(self.found.doubts) or None,
      lines=tuple(line for cause in causes for line in cause.lines),
      causes=tuple(dict.fromkeys(c.verdict for c in causes if c.verdict != "undetermined")),
      layers=self._table(),
      keep_in_float=tuple(self._in_float),
    )

  def _layer(self, node: Node) -> str:
    """A SavedModel has no Keras layers, but its ops' names begin with theirs."""
    return self._layer_of(node) or node.name.rpartition("/")[0] or str(node)

  def _at(self, node: Node | None) -> str:
    if node is None:
      return "an op that has no counterpart in the source"
    layer = self._layer_of(node)
    return f"layer {layer}, {wording.located(node)}" if layer else wording.located(node)

  def _report_differences(self) -> None:
    found = self.found
    if not (differences := [each for _, each in sorted(found.source.differences.items())]):
      return
    self._marks |= {each.op.index: "differs" for each in differences}
    first, *others = differences
    heading = "A different model: this file is not what the source compiles to today"
    heading = heading if self._is_prebuilt else "The converter has changed the model"
    lines = [f"{heading}. It first differs in {self._at(first.node)}"]
    lines.append(f"  {first.what[0].upper()}{first.what[1:]}.")
    weighted = {op.index for op in found.graph.ops if op.weights is not None}
    names = list(dict.fromkeys(self._layer(each.node) for each in others if each.node))
    if len(weighted) > 1 and weighted <= {
      each.op.index for each in differences if each.is_in_weights
    }:
      lines.append(
        f"  All {len(weighted)} layers with weights differ, as they do after more training."
      )
    elif names:
      more = f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
      lines.append(f"  It also differs in {', '.join(names[:_SHOWN])}{more}.")
    elif not found.doubts:
      lines.append("  The rest of the file is the source's.")
    if self._is_prebuilt:
      lines.append("  Convert the source again, or give the one that the file was made from.")
    verdict = "different_model" if self._is_prebuilt else "fault"
    self._causes.append(_Cause(verdict, lines, first.node))

  def _report_kernels(self) -> None:
    found = self.found
    kernels = found.examiner.wrong_kernels()
    self._excused = [each for each in kernels if each.excuse]
    if not (faulty := [each for each in kernels if not each.excuse]):
      return
    self._marks |= {each.op.index: "fault" for each in faulty}
    wrong, *others = faulty
    node, op = found.place_of(wrong.op.index), wrong.op
    lines = [f"A kernel fault. The runtime's {op.type} is wrong, in {self._at(node)}"]
    lines += self._values_of(wrong)
    self._causes.insert(0, _Cause("fault", lines, node))
    found.budget.begin(f"running {op.type} on its own")
    if not found.examiner.is_wrong_alone(op.index, True):
      lines.append("  In a file of its own it is right, so the fault needs the ops around it.")
    else:
      self.wrong, options = wrong, found.made.program.options
      if options.get("delegates") or options.get("delegate"):
        is_own = found.examiner.is_wrong_alone(op.index, False)
        lines.append(f"  Without the delegate it is {'wrong too' if is_own else 'right'}.")
    for other in others[:_SHOWN]:
      lines.append(f"  {other.op.type} is wrong too, in {self._at(found.place_of(other.op.index))}")

  def _values_of(self, wrong: WrongKernel) -> Iterator[str]:
    tensors = self.found.graph.tensors
    if wrong.actual.shape != wrong.expected.shape:
      yield f"  It gives {text.describe(wrong.actual)}, not the shape {list(wrong.expected.shape)}."
      return
    at, output = wrong.worst(), wrong.op.outputs[wrong.position]

    def real(index: int, array: Any) -> str:
      scale, zero = tensors[index].scale or (1, 0)
      return (
        f"{scale * (float(array[at]) - zero):.4g}" if tensors[index].is_real else str(array[at])
      )

    inputs = list(zip(wrong.op.inputs, wrong.inputs, strict=True))
    is_elementwise = wrong.op.weights is None and wrong.op.role is None
    if is_elementwise := is_elementwise and all(a.shape == wrong.actual.shape for _, a in inputs):
      given = " and ".join(real(*each) for each in inputs)
    where = f"At {list(at)}, where it is given {given}," if is_elementwise else f"At {list(at)}"
    line = f"  {where} it gives {real(output, wrong.actual)}, not {real(output, wrong.expected)}."
    steps = noise.difference(wrong.actual, wrong.expected)[at]
    yield line + f" That is {steps:.1f} steps of its output." * bool(tensors[output].scale)

  def _hidden_parts(self) -> Iterator[str]:
    found = self.found
    unchecked = [(op, op.hidden) for op in found.graph.ops if op.hidden]
    if not found.source.differences:
      unsure = "its weights are not the source's as they stand, and no folding explains that"
      unchecked += [(op, unsure) for op in found.source.uncompared]
    for op, why in unchecked[:_SHOWN]:
      yield f"{op.type} in {self._at(found.place_of(op.index))} cannot be examined: {why}"

  def _report_loss(self, is_too_lossy: bool | None) -> None:
    found = self.found
    found.budget.begin("simulating a calibration on the samples")
    simulated = found.examiner.recalibration(found.simulated, False)
    has_ranges = found.graph.has_ranges
    if has_ranges and calibration.is_worthwhile(found, simulated):
      gain = f"about {simulated.then:z.0f} dB in place of {simulated.now:z.0f}"
      gain = (
        gain
        if simulated.then > simulated.now + 1
        else f"{simulated.gain:.0f} dB more at the logits"
      )
      self._report_calibration(f"  Calibrating on these samples would give {gain} (simulated).")
      return
    for wrong in self._excused:
      where = self._at(found.place_of(wrong.op.index))
      found.doubts.append(f"{wrong.op.type} in {where} is off, but {wrong.excuse}")
    if self._causes or found.doubts:
      return
    count = text.count(len(found.samples), "call")
    cause = _Cause(
      "quantization",
      [
        "Ordinary loss from quantisation, and no bug. The weights are the source's, and every op "
        f"is right for its precision{', and the ranges suit the data' * has_ranges} "
        f"(examined on {count})."
      ],
    )
    self._causes.append(cause)
    if is_too_lossy or is_too_lossy is None and simulated.now < _FLOOR:
      try:
        self._advise(cause, simulated.now)
      except Undecided as error:
        cause.lines.append(f"There is no advice: {error}")

  def _price(self, ranges_only: bool) -> list[int]:
    found = self.found
    found.budget.begin("finding the ops that cause the loss")
    count = max(_PRICED, found.simulated // 2) if found.simulated > 2 * _PRICED else _PRICED // 2
    self._shares = found.examiner.shares_of_loss(count, found.budget.remaining / 3, ranges_only)
    return advice.costliest(self._shares)

  def _report_calibration(self, gain: str) -> None:
    found, graph = self.found, self.found.graph
    cause = _Cause("calibration", ["Badly calibrated.", gain])
    self._causes.append(cause)
    entries = [
      (op, f"{name!r}")
      for index, name in self._input_names().items()
      for op in graph.consumers[index]
      if op.role == "converts" and self._is_off(op.outputs[0])
    ]
    culprits = [] if entries else self._price(ranges_only=True)
    # What is upstream spoils the ranges of all that follows it.
    culprits = sorted(i for i in culprits if self._is_off(graph.ops[i].outputs[0])) or culprits
    if not entries and not culprits:
      cause.lines[0] += " No one range is to blame: many are somewhat off."
      return
    op, name = entries[0] if entries else (graph.ops[culprits[0]], "")
    cause.node, index = found.place_of(op.index), op.outputs[0]
    stored, measured = graph.tensors[index].range, self._measured[index]
    assert stored
    name = name or f"the result of {self._at(cause.node)}"
    cause.lines[0] += f" {calibration.misfit(name, stored, measured.range, measured.clipped)}"
    unlike = "Was the calibration data too little, or unlike these samples?"
    cause.lines.append(
      f"  {calibration.likely_slip(stored, measured.range) if entries else unlike}"
    )
    self._marks.setdefault(op.index, "range")
    if (
      op.computes and measured.clipped and any(graph.tensors[i].range == stored for i in op.inputs)
    ):
      cause.lines[1:] = [
        f"  The converter gives a {op.type} the range of its input, so calibrating again will not "
        "help. Keep it in float, or quantise in another way."
      ]

  def _input_names(self) -> dict[int, str]:
    """Returns the source's name for each of the file's input tensors."""
    found = self.found
    names = found.executable.model.interface(found.calls[0].graph)["inputs"]["names"][0]
    return dict(zip(found.graph.inputs, names, strict=True))

  def _is_off(self, index: int) -> bool:
    stored, measured = self.found.graph.tensors[index].range, self._measured.get(index)
    return bool(stored and measured and calibration.is_off(stored, measured.range))

  def _advise(self, cause: _Cause, now: float) -> None:
    found, culprits = self.found, self._price(ranges_only=False)
    if not culprits:
      cause.lines.append("The loss is spread over many ops.")
    else:
      cause.node = found.place_of(culprits[0])
      cause.lines.append(
        "Most of it comes from:"
        if sum(map(self._shares.__getitem__, culprits)) > 0.5
        else "The largest parts of it come from:"
      )
    for index in culprits:
      op, self._marks[index] = found.graph.ops[index], "loss"
      span = found.graph.tensors[op.outputs[0]].range
      wide = f", whose range is {span[1] - span[0]:.3g} wide" if span else ""
      place = self._at(found.place_of(index))
      place = f"the input of {place}" if op.role == "converts" else place
      cause.lines.append(f"  {self._shares[index]:.0%}  {place}{wide}")
    if self._fresh:
      given = advice.advise(found, culprits, self._fresh, now)
      cause.lines += given.lines
      self._in_float = given.in_float

  def _table(self) -> tuple[dict[str, Any], ...]:
    """In a quantised file, the float32 steps inside a layer add nothing and get no rows."""
    rows = list(self._rows())
    return tuple(
      row
      for row, after in itertools.zip_longest(rows, rows[1:])
      if row["quantized"]
      or row["finding"]
      or not self.found.graph.is_quantized
      or not after
      or after["layer"] != row["layer"]
    )

  def _rows(self) -> Iterator[dict[str, Any]]:
    graph, names = self.found.graph, self._input_names()
    for op in graph.ops:
      index = next((index for index in op.outputs if index in self._measured), None)
      span = graph.tensors[index].range if index is not None else None
      is_shown = op.computes or op.role == "converts" and span or op.index in self._marks
      if index is None or not is_shown:
        continue
      node, measured = self.found.place_of(op.index), self._measured[index]
      layer = self._layer(node) if node else graph.tensors[index].name
      if op.role == "converts" and op.inputs and op.inputs[0] in names:
        layer = f"input {names[op.inputs[0]]!r}" if len(names) > 1 else "input"
      yield {
        "layer": layer,
        "op": op.type,
        "op_name": node and node.name,
        "tensor": graph.tensors[index].name,
        "quantized": op.arithmetic != "float" or op.rounds_constants,
        "own_snr_db": measured.own,
        "snr_db": measured.so_far,
        "range": span and list(span),
        "data_range": list(measured.range),
        "clipped": measured.clipped if span and index not in self.found.source.trained else None,
        "share_of_loss": self._shares.get(op.index),
        "finding": self._marks.get(op.index),
      }
