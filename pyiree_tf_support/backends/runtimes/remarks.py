"""What a runtime has to say of a file, besides its answers."""

import dataclasses
from collections.abc import Mapping, Sequence

from pyiree_tf_support.support.facts import Fact


@dataclasses.dataclass(frozen=True)
class RuntimeRemarks:
  """What a runtime has to say of a file that it has run.

  Attributes:
    notes: What the file's owner should know, such as the ops that fell back to the CPU.
    doubt: Why right answers would say nothing of this runtime. The file then does not pass.
    figures: The same as JSON values, for the report.
  """

  notes: Sequence[Fact] = ()
  doubt: Fact | None = None
  figures: Mapping[str, object] = dataclasses.field(default_factory=dict)
