"""Names, places and paths, kept short enough for an answer."""

import os
import shlex
from collections.abc import Sequence

from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.reports.answer import with_full_stop
from pyiree_tf_support.support import terminal

# In columns. Two names of this length still leave a sentence on two lines.
_LONGEST_NAME = 48
# In columns: what is left of a line of the summary, after a list's indent and a comma.
_LONGEST_PASTED = 94
# So many items of a list are named. The full report has more.
_MOST_NAMED = 3


def short(name: str) -> str:
  return terminal.shortened(name, _LONGEST_NAME)


def quoted(name: str) -> str:
  return f"'{short(name)}'"


def listed(items: Sequence[str], most: int = _MOST_NAMED) -> str:
  """Returns such as `a, b and c`, or `a, b, c and 4 more`."""
  named = list(items[:most])
  if len(items) > most:
    named.append(f"{len(items) - most:,} more")
  if len(named) <= 1:
    return "".join(named)
  return f"{', '.join(named[:-1])} and {named[-1]}"


def place(op: SourceOp | CompiledOp | None) -> str:
  """Returns an op as its user knows it: by its layer if it has one, and with its line."""
  if op is None:
    return "an op that the converter has added"
  if isinstance(op, CompiledOp):
    return f"{op.type} {quoted(op.name)}"
  named = f"layer {short(op.layer)}" if op.layer else f"{op.type} {quoted(op.name)}"
  return f"{named} ({os.path.basename(op.source)})" if op.source else named


def pasteable(path: str) -> str | None:
  """Returns a path as a shell takes it, or None if it would not fit on one line."""
  for form in (path, os.path.relpath(path)):
    word = shlex.quote(form)
    if terminal.width(word) <= _LONGEST_PASTED and terminal.harmless(word) == word:
      return word
  return None


def as_sentence(clause: str) -> str:
  """Returns a clause that begins with a word of ours, and not with a name, as a sentence."""
  return with_full_stop(clause[:1].upper() + clause[1:])
