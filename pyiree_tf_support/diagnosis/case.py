"""A failure, with everything needed to repeat it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.compare import Finding
from pyiree_tf_support.traces.trace import Trace

if TYPE_CHECKING:
  from pyiree_tf_support.compat.compiled_module import CompiledModule


@dataclasses.dataclass(frozen=True)
class Side:
  """One backend's run. `steps` are the trace's calls and the unrecorded ones between them."""

  module: "CompiledModule"
  trace: Trace
  steps: Sequence[ModuleCall]


@dataclasses.dataclass(frozen=True)
class Case:
  """`findings` are in call order, and the first is the failure. `folder` is for the reproducer."""

  reference: Side
  target: Side
  findings: Sequence[Finding]
  route: str | None
  folder: Path
  settings: Settings
