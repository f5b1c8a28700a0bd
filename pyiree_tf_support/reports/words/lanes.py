"""The words for how workers shared a validation's samples."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis.lane_facts import CopyNotUsed
from pyiree_tf_support.reports.words.table import words_for


@words_for.register
def _copy_not_used(fact: CopyNotUsed) -> Iterator[str]:
  if fact.failure:
    reason = f"a further worker failed: {fact.failure.details}"
  else:
    reason = "a further worker gave another answer to the same samples"
  yield f"{fact.file} ran in fewer workers than --jobs asks for, since {reason}."
