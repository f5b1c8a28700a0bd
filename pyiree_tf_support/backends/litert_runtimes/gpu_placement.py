"""Which ops of a file LiteRT's GPU accelerator has taken, from what it printed as it loaded.

It tells that in no other way: `is_fully_accelerated` is true even if the CPU's XNNPACK has every
op. For each subgraph that it does not take whole, it prints the types of op that it lacks, and how
many ops it takes. Those are the largest *part*: a group that can run with no op of the CPU's
between them.
"""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyiree_tf_support.backends.litert import flatbuffer, op_graph
from pyiree_tf_support.backends.litert.flatbuffer import LEFT_OUT, Flatbuffer, indices
from pyiree_tf_support.backends.litert_runtimes.gpu_facts import CpuOps, GpuAdapter, OpPlacement

_ADAPTER = re.compile(r"Selected adapter: (?P<name>.*?), arch=.*adapterType=(?P<kind>.*)")
_COMPLAINS = "supported by GPU delegate"
_COMPLAINT = re.compile(
  rf"{_COMPLAINS}:\n(?P<lines>.*?)"
  r"^(?P<on_gpu>No|\d+) operations will run on the GPU, and [a-z ]+(?P<on_cpu>\d+) operations",
  re.DOTALL | re.MULTILINE,
)
_TOOK_A_PART = re.compile(r"Initializing \S+ API from graph")
_GAVE_UP = "Restored original execution plan"
_NAMED_TENSOR = re.compile(r'Tensor "(.*)" has')


class _Complaint(NamedTuple):
  """What the accelerator has printed of one subgraph, with its `reasons` for each type of op."""

  reasons: Mapping[str, Sequence[str]]
  on_gpu: int
  on_cpu: int

  def fits(self, ops: Sequence["_PlacedOp"]) -> bool:
    types = {op.type for op in ops}
    return self.on_gpu + self.on_cpu == len(ops) and types >= self.reasons.keys()

  def at_worst_for(self, ops: Sequence["_PlacedOp"]) -> "_Complaint":
    on_gpu = max(0, min(self.on_gpu, len(ops) - self.on_cpu))
    return _Complaint(self.reasons, on_gpu, len(ops) - on_gpu)


class _PlacedOp(NamedTuple):
  """An op, as far as that decides where it runs.

  Attributes:
    names: Those of its operands and results.
    unpacks: It only widens float16 weights, which the GPU reads as they are.
    is_real: It takes or gives floats, or integers that stand for floats.
  """

  type: str
  inputs: frozenset[int]
  outputs: frozenset[int]
  names: frozenset[str]
  unpacks: bool
  is_real: bool

  @property
  def computes(self) -> bool:
    return self.type != "CAST" and op_graph.role_of(self.type) not in ("moves", "converts", "shape")


def adapter_in(printed: str) -> GpuAdapter | None:
  """Returns the device that the accelerator says it has chosen. It says so once in a process."""
  found = _ADAPTER.search(printed)
  return GpuAdapter(found["name"], is_software="CPU" in found["kind"]) if found else None


def placement_in(printed: str, file: Flatbuffer, subgraph: int) -> OpPlacement:
  """Returns where the ops of a function run, given what loading the file has printed."""
  complaints = list(_complaints_in(printed))
  has_started = _has_surely_started(printed, complaints)
  all_graphs = [_ops_of(file, index) for index in range(len(file.model.subgraphs))]
  strays = [each for each in complaints if not any(map(each.fits, all_graphs))]
  graphs = [all_graphs[index] for index in _with_bodies(file, subgraph)]
  has_reals = _computes_with_reals(graphs)
  on_gpu, on_cpu, computes = 0, 0, False
  left_out: list[CpuOps] = []
  for ops in graphs:
    complaint = _complaint_of(ops, complaints, strays)
    if not has_started:
      complaint = _Complaint(complaint.reasons, on_gpu=0, on_cpu=len(ops))
    placed = _placement_of(ops, complaint, has_reals)
    on_gpu += placed.on_gpu
    on_cpu += placed.on_cpu
    left_out += placed.left_out
    computes = computes or placed.computes_on_gpu
  return OpPlacement(on_gpu, on_cpu, _by_type(left_out), computes_on_gpu=computes or not on_cpu)


def _has_surely_started(printed: str, complaints: Sequence[_Complaint]) -> bool:
  """Whether the accelerator says that it has ops, and nothing else that may take that back."""
  is_all_read = printed.count(_COMPLAINS) == len(complaints)
  return is_all_read and bool(_TOOK_A_PART.search(printed)) and _GAVE_UP not in printed


def _computes_with_reals(graphs: Sequence[Sequence[_PlacedOp]]) -> bool:
  """If so, a loop's counter is no part of the model's arithmetic."""
  return any(op.computes and op.is_real for ops in graphs for op in ops)


def _placement_of(ops: Sequence[_PlacedOp], complaint: _Complaint, has_reals: bool) -> OpPlacement:
  """Places one subgraph's ops. With `has_reals`, only ops on real values count as arithmetic."""
  counted = {place for place, op in enumerate(ops) if not op.unpacks}
  working = {p for p in counted if ops[p].computes and (ops[p].is_real or not has_reals)}
  taken = _taken(ops, complaint)
  if taken is None:
    on_gpu = min(complaint.on_gpu, len(counted))
    left_out = [CpuOps(kind, None, tuple(why)) for kind, why in complaint.reasons.items()]
    computes = on_gpu > len(counted - working)
  else:
    on_gpu = len(taken & counted)
    types = collections.Counter(ops[place].type for place in sorted(counted - taken))
    left_out = [CpuOps(kind, types[kind], tuple(complaint.reasons.get(kind, ()))) for kind in types]
    computes = bool(taken & working)
  return OpPlacement(on_gpu, len(counted) - on_gpu, tuple(left_out), computes)


def _complaints_in(printed: str) -> Iterator[_Complaint]:
  for found in _COMPLAINT.finditer(printed):
    reasons = collections.defaultdict(list)
    # A custom op's line starts with `CUSTOM` and then its name.
    for kind, reason in re.findall(r"^([A-Z]\w*)(?: \S+)?: (.*)", found["lines"], re.MULTILINE):
      reasons[kind].append(reason.strip().rstrip("."))
    on_gpu = 0 if found["on_gpu"] == "No" else int(found["on_gpu"])
    yield _Complaint(dict(reasons), on_gpu, int(found["on_cpu"]))


def _complaint_of(
  ops: Sequence[_PlacedOp], complaints: Sequence[_Complaint], strays: Sequence[_Complaint]
) -> _Complaint:
  """Returns the worst complaint that may be about these ops, since none names its subgraph.

  The `strays` fit no subgraph of the file, so each may be about any.
  """
  fitting = [complaint for complaint in complaints if complaint.fits(ops)]
  fitting += [stray.at_worst_for(ops) for stray in strays]
  nothing = _Complaint({}, on_gpu=len(ops), on_cpu=0)
  return min(fitting, key=lambda complaint: complaint.on_gpu, default=nothing)


def _with_bodies(file: Flatbuffer, subgraph: int) -> list[int]:
  """Returns a subgraph and those that its ops run."""
  found = [subgraph]
  for operator in file.model.subgraphs[subgraph].operators or ():
    found += file.bodies(operator)
  return list(dict.fromkeys(found))


def _ops_of(file: Flatbuffer, subgraph: int) -> list[_PlacedOp]:
  graph = file.model.subgraphs[subgraph]
  ops = []
  for operator in graph.operators or ():
    inputs = [index for index in indices(operator.inputs) if index != LEFT_OUT]
    outputs = indices(operator.outputs)
    tensors = [graph.tensors[index] for index in (*inputs, *outputs)]
    kind = file.type_of(operator)
    takes_float16 = kind == "DEQUANTIZE" and flatbuffer.dtype_of(tensors[0]) == "float16"
    op = _PlacedOp(
      type=kind,
      inputs=frozenset(inputs),
      outputs=frozenset(outputs),
      names=frozenset(flatbuffer.name_of(tensor) for tensor in tensors),
      unpacks=takes_float16 and file.has_data(tensors[0]),
      is_real=any(flatbuffer.is_real(tensor) for tensor in tensors),
    )
    ops.append(op)
  return ops


def _taken(ops: Sequence[_PlacedOp], complaint: _Complaint) -> set[int] | None:
  """Returns the positions of the ops on the GPU, or None if the complaint does not settle that."""
  if not complaint.on_cpu:
    return set(range(len(ops)))
  if not complaint.on_gpu:
    return set()
  suits = [not op.unpacks and not _is_refused(op, complaint) for op in ops]
  largest = max(_parts(ops, suits), key=len, default=set())
  return largest if len(largest) == complaint.on_gpu else None


def _is_refused(op: _PlacedOp, complaint: _Complaint) -> bool:
  """Whether one of the reasons may be about this op. One that names a tensor is about its ops."""
  for reason in complaint.reasons.get(op.type, ()):
    tensor = _NAMED_TENSOR.search(reason)
    if not tensor or tensor[1] in op.names:
      return True
  return False


def _parts(ops: Sequence[_PlacedOp], suits: Sequence[bool]) -> Iterator[set[int]]:
  """Yields the parts that the GPU could take.

  The GPU and the CPU take turns, and each takes all of its ops whose operands are ready.
  """
  waiting = list(range(len(ops)))
  unmade = {tensor for op in ops for tensor in op.outputs}
  while waiting:
    is_gpus_turn = suits[waiting[0]]
    part = set()
    for place in waiting:
      is_ready = place == waiting[0] or not ops[place].inputs & unmade
      if is_ready and suits[place] == is_gpus_turn:
        part.add(place)
        unmade -= ops[place].outputs
    waiting = [place for place in waiting if place not in part]
    if is_gpus_turn:
      yield part


def _by_type(groups: Sequence[CpuOps]) -> tuple[CpuOps, ...]:
  """Joins the groups that several subgraphs have of one type."""
  joined: dict[str, CpuOps] = {}
  for group in groups:
    earlier = joined.get(group.type, CpuOps(group.type, 0, ()))
    number = None
    if earlier.number is not None and group.number is not None:
      number = earlier.number + group.number
    reasons = tuple(dict.fromkeys([*earlier.reasons, *group.reasons]))
    joined[group.type] = CpuOps(group.type, number, reasons)
  return tuple(joined.values())
