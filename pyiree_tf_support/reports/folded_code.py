"""Python code in lines of a given width, which still runs when it is pasted."""

import ast
import io
import tokenize

from pyiree_tf_support.support.terminal import width

_INDENT = "    "


def folded(code: str, columns: int) -> list[str]:
  """Returns the code's lines. A long one is broken within its brackets, and within a long text."""
  lines = []
  for line in code.splitlines():
    lines += [line] if width(line) <= columns else _folded_line(line, columns)
  return lines


def _folded_line(line: str, columns: int) -> list[str]:
  lines = [""]
  for piece in _pieces(line, room=columns - len(_INDENT)):
    if lines[-1] and width(lines[-1] + piece.rstrip()) > columns:
      lines[-1] = lines[-1].rstrip()
      lines.append(_INDENT)
    lines[-1] += piece
  return lines


def _pieces(line: str, room: int) -> list[str]:
  """Cuts a whole statement before each text in brackets, where Python allows a line break."""
  pieces = [""]
  depth = 0
  done = 0
  for token in tokenize.generate_tokens(io.StringIO(line).readline):
    if token.string in ("(", "["):
      depth += 1
    elif token.string in (")", "]"):
      depth -= 1
    elif token.type == tokenize.STRING and depth:
      pieces[-1] += line[done : token.start[1]]
      pieces += _texts(ast.literal_eval(token.string), room - len("]), "))
      done = token.end[1]
  pieces[-1] += line[done:]
  return pieces


def _texts(text: str, room: int) -> list[str]:
  """Returns literals that Python joins into this text, each within `room` columns."""
  parts = [""]
  for character in text:
    if width(repr(parts[-1] + character)) > room:
      parts.append("")
    parts[-1] += character
  return [f"{part!r} " for part in parts[:-1]] + [repr(parts[-1])]
