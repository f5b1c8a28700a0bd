"""Fitting sentences that have no short form into a few lines, by cutting their ends."""

from collections.abc import Sequence

from pyiree_tf_support.reports import screen
from pyiree_tf_support.support import terminal

# In lines. A remark that needs more is cut, so that it leaves room for the others.
_LONGEST_REMARK = 3
_MORE = " ..."


def wrapped(text: str, indent: str = "", most: int = 1) -> list[str]:
  """Returns one sentence as lines, of which there are `most` at most."""
  own_indent = text[: len(text) - len(text.lstrip(" "))]
  first = indent + own_indent
  lines = screen.prose(" ".join(text.split()), first, f"{first}  ")
  return cut(lines, most)


def with_path(label: str, path: str, indent: str = "") -> list[str]:
  """Returns a label and a path, which is never broken, and has a line of its own if it is long."""
  path = terminal.harmless(path)
  line = f"{indent}{label} {path}"
  return (
    [line] if terminal.width(line) <= screen.COLUMNS else [f"{indent}{label}", f"{indent}  {path}"]
  )


def cut(lines: Sequence[str], room: int) -> list[str]:
  """Returns the first `room` lines. The last ends in dots if there were more."""
  if len(lines) <= room:
    return list(lines)
  if room <= 0:
    return []
  *kept, last = lines[:room]
  last = last.removesuffix(_MORE)
  while terminal.width(last + _MORE) > screen.COLUMNS:
    last, _, _ = last.rpartition(" ")
  return [*kept, last + _MORE]


def shared(blocks: Sequence[Sequence[str]], room: int) -> list[str]:
  """Returns blocks of lines within `room`. Each gets a line in turn, while any is left."""
  shares = [0] * len(blocks)
  for turn in range(room):
    for place, block in enumerate(blocks):
      if turn < len(block) and sum(shares) < room:
        shares[place] += 1
  return [line for block, share in zip(blocks, shares, strict=True) for line in cut(block, share)]


def remarks(sentences: Sequence[str], room: int) -> list[str]:
  """Returns warnings and notes within `room` lines, and says how many are left out."""
  blocks = [wrapped(each, most=_LONGEST_REMARK) for each in dict.fromkeys(sentences)]
  if len(blocks) <= room:
    return shared(blocks, room)
  shown = max(room - 1, 0)
  left_out = f"--verbose has {len(blocks) - shown} more warnings and notes."
  return [*shared(blocks[:shown], shown), left_out]
