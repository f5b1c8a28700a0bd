"""Finding the line that matters in what an MLIR tool has printed."""

import re

from pyiree_tf_support.support.errors import shorten


def line_that_matters(printed: str) -> str:
  if target := re.search(r'custom_call.*?(?:call_target_name = "|@)([\w.]+)', printed):
    return f"cannot compile the custom call {target[1]}"
  errors = re.findall(r"error: (.*)", printed)
  # The first error often blames a missing input type, and the cause comes after it.
  causes = [error for error in errors if "--iree-input-type" not in error]
  causes = causes or re.findall(r"note: (.*)", printed) or errors
  lines = causes or [line for line in printed.splitlines() if line.strip()] or ["no message"]
  return shorten(re.sub(r"( that was explicitly marked illegal|: %\d+ = ).*", "", lines[0]), 200)
