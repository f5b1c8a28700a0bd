"""The warnings and notes of a validation in brief, as they go beside one file's answer."""

import functools

from pyiree_tf_support.backends.litert_runtimes import half
from pyiree_tf_support.backends.litert_runtimes.gpu_facts import FellBackToCpu
from pyiree_tf_support.backends.litert_runtimes.micro_facts import ArenaNeeded
from pyiree_tf_support.diagnosis import reference_facts, runtime_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.reports.words.brief import names
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import text
from pyiree_tf_support.values.undecided import TooFewToDecide

# The notes that make a pass prove less, and so go with the warnings.
WEAKENING_NOTES = (
  TooFewToDecide,
  FellBackToCpu,
  half.OpsInFloat32,
  half.NothingInHalfPrecision,
  runtime_facts.JudgedByLabelsAlone,
)
# The notes that a user would miss: what an app needs, and what was left out.
USEFUL_NOTES = (
  ArenaNeeded,
  facts.NoWeightsToCompare,
  task_facts.LooksLikeATask,
  task_facts.LabelsNotForTheTask,
  facts.LabelsFitNoOutput,
  facts.LabelsAreNoClasses,
  facts.SignaturesNotRun,
  reference_facts.FunctionsNotValidated,
  reference_facts.StateOfTheFileAlone,
)


@functools.singledispatch
def in_brief(fact: Fact) -> str:
  """Returns a warning or a note without the file's name. By default it has its usual words."""
  return sentence(fact)


@in_brief.register
def _badly_calibrated(fact: facts.PassedBadlyCalibrated) -> str:
  return "It is badly calibrated, and would lose less if calibrated on samples like these."


@in_brief.register
def _blurred(fact: facts.PassedOnBlurredSamples) -> str:
  return "The samples span only a step or two of its input. Are they scaled as in training?"


@in_brief.register
def _unconfirmed(fact: facts.PassedUnconfirmed) -> str:
  return "Its weights could not be confirmed, so it may not be this very model."


@in_brief.register
def _unexamined(fact: facts.PassedUnexamined) -> str:
  return "Some of its ops could not be examined, so only its answers speak for those."


@in_brief.register
def _unexplained(fact: facts.PassedUnexplained) -> str:
  return "Rounding does not explain how it differs, so it may be another version of the model."


@in_brief.register
def _undiagnosed(fact: facts.PassedUndiagnosed) -> str:
  return "Its ops were not examined, under --nodiagnose."


@in_brief.register
def _clipped(fact: facts.SamplesWereClipped) -> str:
  return f"{fact.clipped / fact.total:.1%} of the input values were outside its range, and clipped."


@in_brief.register
def _single_samples(fact: facts.GivenSingleSamples) -> str:
  return f"{names.short(fact.target)} fails on a batch, so it got one sample at a time."


@in_brief.register
def _near_chance(fact: facts.ReferenceNearChance) -> str:
  subject = "It" if fact.target else "Even the reference"
  advice = "Check their order, and the inputs' scale."
  if fact.has_one_label:
    advice = "All are of one class."
  elif fact.labels_seem_to_count_from_1:
    advice = "Number them from 0."
  return f"{subject} is near chance on the labels, at {fact.accuracy:.1%}. {advice}"


@in_brief.register
def _no_data_set(fact: facts.NoDataSetGiven) -> str:
  return "The inputs were generated, and say little of your data. Give it with --dataset."


@in_brief.register
def _though_worse(fact: reference_facts.PassedThoughWorse) -> str:
  return "It is significantly worse than the old model, which your requirements allow."


@in_brief.register
def _without_labels(fact: reference_facts.OutputsWithoutLabels) -> str:
  return f"It was not judged on {_outputs(fact.outputs)}, which the labels do not fit."


@in_brief.register
def _not_compared(fact: reference_facts.OutputsNotCompared) -> str:
  return f"It was not judged on {_outputs(fact.outputs)}, which the reference lacks."


def _outputs(outputs: tuple[str, ...]) -> str:
  return names.quoted(outputs[0]) if len(outputs) == 1 else text.count(len(outputs), "output")


@in_brief.register
def _with_itself(fact: reference_facts.ComparedWithItself) -> str:
  return "It is the reference's own file and runtime, so that pass shows only that it runs."


@in_brief.register
def _too_few(fact: TooFewToDecide) -> str:
  enough = f" About {fact.enough:,} would." if fact.enough else ""
  return f"The samples are too few to decide the limit on {fact.metric}.{enough}"


@in_brief.register
def _fell_back(fact: FellBackToCpu) -> str:
  placement = fact.placement
  ops = text.count(placement.on_gpu + placement.on_cpu, "op")
  return f"{placement.on_cpu} of {ops} fell back to the CPU."


@in_brief.register
def _in_float32(fact: half.OpsInFloat32) -> str:
  return f"{names.listed(fact.types)} ran in float32 here, and a phone's GPU may use float16."


@in_brief.register
def _nothing_in_half(fact: half.NothingInHalfPrecision) -> str:
  return names.as_sentence(sentence(fact))


@in_brief.register
def _by_labels_alone(fact: runtime_facts.JudgedByLabelsAlone) -> str:
  return "It was judged by the labels alone, since cpu cannot run it."


@in_brief.register
def _recorded(fact: reference_facts.OutputsRecorded) -> str:
  path = names.pasteable(fact.path) or names.short(fact.path)
  return f"The outputs for {text.count(fact.samples, 'sample')} are in {path} for --expected."


@in_brief.register
def _arena(fact: ArenaNeeded) -> str:
  return f"It needs an arena of {fact.size_bytes:,} bytes in this {fact.bits}-bit build."


@in_brief.register
def _no_weights(fact: facts.NoWeightsToCompare) -> str:
  return "No weights were compared, so only the answers were judged."


@in_brief.register
def _looks_like_a_task(fact: task_facts.LooksLikeATask) -> str:
  return f"If its task is {fact.task}, add --task {fact.task} for that task's metrics."


@in_brief.register
def _not_run(fact: facts.SignaturesNotRun | reference_facts.FunctionsNotValidated) -> str:
  others = names.listed([names.short(name) for name in fact.names], most=2)
  return f"It also has {others}, which --method would run."
