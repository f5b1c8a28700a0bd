"""What the runtime `gpu` has to say of a file: which device ran it, and which ops it left out."""

from typing import NamedTuple

from pyiree_tf_support.support.facts import Fact


class GpuAdapter(NamedTuple):
  """The device that the accelerator has chosen. A software one is a CPU that imitates a GPU."""

  name: str
  is_software: bool


class CpuOps(NamedTuple):
  """Some ops of one type that the accelerator has left to the CPU.

  Attributes:
    number: How many there are, or None if what the accelerator printed leaves that open.
    reasons: The accelerator's own words. It has none for an op that it could run, and that is cut
      off from the GPU's part of the graph by one that it cannot.
  """

  type: str
  number: int | None
  reasons: tuple[str, ...]


class OpPlacement(NamedTuple):
  """Where the ops of one function ran, with those of its loops and branches.

  Attributes:
    left_out: The ops on the CPU. If a `number` is None, other types may be there too.
    computes_on_gpu: The GPU is known to have done some of the arithmetic, or else all of the ops.
  """

  on_gpu: int
  on_cpu: int
  left_out: tuple[CpuOps, ...]
  computes_on_gpu: bool


class RanOnGpu(Fact):
  """The device that ran a file, and whether it ran every op."""

  adapter: GpuAdapter
  has_every_op: bool


class FellBackToCpu(Fact):
  """Some ops of a function ran on the CPU. `function` is None if no other was called."""

  function: str | None
  placement: OpPlacement


class NothingComputedOnGpu(Fact):
  """A function's answers are the CPU's. `function` is None if no other was called."""

  function: str | None
  ops_on_gpu: int
