"""The words for what a file needs of a microcontroller."""

from collections.abc import Iterator

from pyiree_tf_support.backends.litert_runtimes.micro_facts import ArenaNeeded, OpsToRegister
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text


@words_for.register
def _arena_needed(fact: ArenaNeeded) -> Iterator[str]:
  yield (
    f"On TensorFlow Lite Micro it needs an arena of {fact.size_bytes:,} bytes, in this "
    f"{fact.bits}-bit build. A board's pointers and kernels change that, so confirm it there with "
    "arena_used_bytes()."
  )


@words_for.register
def _ops_to_register(fact: OpsToRegister) -> Iterator[str]:
  if fact.variables:
    variables = text.count(fact.variables, "variable")
    yield f"Its interpreter needs a MicroResourceVariables with room for {variables}."
  yield "\n    ".join(["These lines register its ops:", *fact.lines])  # They are to be pasted.
