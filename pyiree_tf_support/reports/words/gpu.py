"""The words for where the runtime `gpu` ran a file's ops."""

from collections.abc import Iterator

from pyiree_tf_support.backends.litert_runtimes.gpu_facts import (
  CpuOps,
  FellBackToCpu,
  NothingComputedOnGpu,
  RanOnGpu,
)
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text


@words_for.register
def _ran_on_gpu(fact: RanOnGpu) -> Iterator[str]:
  start = "Every op ran on the GPU, which is" if fact.has_every_op else "The GPU is"
  kind = ", a software one" if fact.adapter.is_software else ""
  yield f"{start} {fact.adapter.name}{kind}."


@words_for.register
def _fell_back_to_cpu(fact: FellBackToCpu) -> Iterator[str]:
  placement = fact.placement
  ops = text.count(placement.on_gpu + placement.on_cpu, "op")
  where = f" in {fact.function}" if fact.function else ""
  groups = [_refused(group) for group in placement.left_out if group.reasons]
  others = ", ".join(_named(group) for group in placement.left_out if not group.reasons)
  if others and groups and placement.on_gpu:
    groups.append(f"and {others}, which those cut off from the GPU's part")
  elif others:
    groups.append(others)
  if any(group.number is None for group in placement.left_out):
    groups.append("and any that those cut off from the GPU's part")
  listed = f": {'; '.join(groups)}" if groups else ""
  yield f"{placement.on_cpu} of {ops}{where} fell back to the CPU{listed}."


def _named(group: CpuOps) -> str:
  return group.type if group.number is None else f"{group.number} {group.type}"


def _refused(group: CpuOps) -> str:
  """Gives the first reason only, since a model may have one for each of a hundred tensors."""
  more = len(group.reasons) - 1
  rest = f", and {text.count(more, 'other reason')}" if more else ""
  return f"{_named(group)} ({group.reasons[0]}{rest})"


@words_for.register
def _nothing_computed_on_gpu(fact: NothingComputedOnGpu) -> Iterator[str]:
  subject = fact.function or "the file"
  if fact.ops_on_gpu:
    found = f"The GPU took {text.count(fact.ops_on_gpu, 'op')} of {subject}"
    found += ", and none that is known to compute"
  else:
    found = f"All of {subject} fell back to the CPU"
  yield (
    f"{found}, so its answers say nothing of the GPU. Replace the ops that the GPU lacks, or "
    "ship it for the CPU and validate it there."
  )
