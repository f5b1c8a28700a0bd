"""Joining what was found in each function of a file into one diagnosis, with its reproducer."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.inquiries.file_facts import InOtherFunction
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import NoReproducer
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict, gravest_first
from pyiree_tf_support.support.facts import Statement


@dataclasses.dataclass(frozen=True)
class FunctionFinding:
  """What was found in one function. `wrong` is a kernel that is at fault on its own.

  `of_runtime` is as `FileVerdict` gives it.
  """

  function: str
  diagnosis: Diagnosis
  examination: Examination
  wrong: WrongKernel | None
  of_runtime: Diagnosis | None = None


@dataclasses.dataclass(frozen=True)
class ReproducerOrder:
  """What it takes to write a reproducer.

  Attributes:
    job: The file's id and the run's settings.
    folder: Where the reproducer goes.
    in_words: Says facts, for the reproducer's own page.
  """

  job: Job
  folder: Path
  in_words: Callable[[Iterable[Statement]], list[str]]


def joined(
  findings: Sequence[FunctionFinding], order: ReproducerOrder | None
) -> tuple[Diagnosis, Examination]:
  """Returns the gravest finding with what the others add, and the examination that it came from."""
  gravest, *others = sorted(findings, key=lambda each: gravest_first(each.diagnosis.verdict))
  diagnosis = gravest.diagnosis
  if gravest.wrong and order:
    diagnosis = _add_reproducer(diagnosis, gravest.examination, gravest.wrong, order)
  for other in others:
    # A function that only loses to quantisation, with no op to name, is not worth a mention.
    if other.diagnosis.verdict != Verdict.QUANTIZATION or other.diagnosis.op_name:
      diagnosis = diagnosis.ending_with(InOtherFunction(other.function, other.diagnosis.facts))
  diagnosis = dataclasses.replace(
    diagnosis,
    causes=_causes(findings, diagnosis.verdict),
    unfinished=any(finding.diagnosis.unfinished for finding in findings),
  )
  return diagnosis, gravest.examination


def _add_reproducer(
  diagnosis: Diagnosis, examination: Examination, wrong: WrongKernel, order: ReproducerOrder
) -> Diagnosis:
  """Writes a reproducer of a wrong kernel, and adds its offer to the diagnosis, or why not."""
  # It is slow to import, and a sound file never needs it.
  from pyiree_tf_support.diagnosis.quantization import reproducer

  explanation = order.in_words(diagnosis.facts)
  try:
    offer = reproducer.write(examination, wrong, explanation, order.job, order.folder)
  except Undecided as error:
    return diagnosis.ending_with(NoReproducer(str(error)))
  return dataclasses.replace(diagnosis.ending_with(offer), reproducer=str(order.folder))


def _causes(findings: Sequence[FunctionFinding], verdict: str) -> tuple[str, ...]:
  """Returns the causes in all the functions. Quantisation counts only where nothing is graver."""
  causes: set[str] = set()
  for finding in findings:
    causes.update(finding.diagnosis.causes)
  if verdict != Verdict.QUANTIZATION:
    causes.discard(Verdict.QUANTIZATION)
  return tuple(sorted(causes, key=gravest_first))
