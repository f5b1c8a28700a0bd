"""The cases of the quantisation benchmark as a folder keeps them, and which results are right."""

import collections
import dataclasses
import json
import math
import re

# For each set: the least cases, the share that must be right, and what must never happen.
GOALS = {
  "sound": (40, 0.9, "called a fault or a different model"),
  "stale": (40, 0.95, "passed"),
  "faults": (40, 0.95, "passed"),
  "calibration": (10, 0.9, "called a fault or a different model"),
}
SETS = (*GOALS, "rule")


@dataclasses.dataclass(frozen=True)
class Result:
  """What one validation said. `verdict` is `exact` where it has no diagnosis."""

  status: str
  verdict: str
  summary: str
  snr_db: float
  layer: str
  op_name: str
  faulty_tensors: list[str]
  has_reproducer: bool

  @classmethod
  def of_json(cls, outcome):
    found = outcome.get("diagnosis") or {}
    ratios = [values.get("snr_db") for values in outcome.get("metrics", {}).values()]
    return cls(
      status=str(outcome["status"]),
      verdict=str(found.get("verdict", "exact")),
      summary=outcome["summary"],
      snr_db=min((float(ratio) for ratio in ratios if ratio is not None), default=math.nan),
      layer=found.get("layer") or "",
      op_name=found.get("op_name") or "",
      faulty_tensors=[
        row["tensor"] for row in found.get("layers", ()) if row["finding"] == "fault"
      ],
      has_reproducer=bool(found.get("reproducer")),
    )

  @classmethod
  def of(cls, outcome):
    return cls.of_json(
      {**vars(outcome), "diagnosis": outcome.diagnosis and vars(outcome.diagnosis)}
    )

  @property
  def passed(self):
    return self.status == "match"

  @property
  def blames(self):
    return self.verdict in ("fault", "different_model")

  def names_layer(self, name):
    """A source gives a layer's own name. A file has only its ops', such as `cnn_1/stem_1/Relu`."""
    if "'" in self.layer:
      return f"'{name}'" in self.layer
    pattern = rf"(^|[/; ]){re.escape(name)}(_1)?($|[/;])"
    return any(re.search(pattern, place) for place in (self.layer, self.op_name))


@dataclasses.dataclass(frozen=True)
class Case:
  """One file to validate, with the truth about it. Its paths are relative to the folder.

  Attributes:
    float_file: The float32 conversion of the source, as the source was in this case.
    is_bad: It is stale, ruined, or on a faulty runtime.
    is_counted: Its set has a right answer for it. The others' verdicts are only compared.
    layers: For a file with one stale layer, the names of that layer and of those inside it.
    fault: The arguments of `faulty_kernels.seed`, for a faulty runtime.
  """

  set_name: str
  label: str
  file: str
  float_file: str
  samples: str
  with_source: Result
  require: dict[str, float] = dataclasses.field(default_factory=dict)
  is_bad: bool = False
  is_counted: bool = True
  layers: list[str] = dataclasses.field(default_factory=list)
  fault: dict | None = None

  def is_right(self, result):
    if self.set_name == "sound":
      return result.verdict in ("quantization", "rounding")
    if self.set_name == "stale":
      is_there = not self.layers or any(map(result.names_layer, self.layers))
      return result.verdict == "different_model" and is_there
    if self.set_name == "faults":
      return result.verdict == "fault" and result.faulty_tensors == [self.fault["tensor"]]
    if self.set_name == "calibration":
      return result.verdict == "calibration"
    return result.passed != self.is_bad

  def counts(self, result):
    """Returns what a result adds to its set's totals. `bad` is what must never happen."""
    if not self.is_counted:
      return collections.Counter()
    counts = collections.Counter(cases=1, right=int(self.is_right(result)))
    counts["bad"] = int(result.passed if self.is_bad else result.blames)
    counts["reproducers"] = int(bool(self.fault) and result.has_reproducer)
    return counts


def save(cases, folder, set_name, model):
  (folder / "cases").mkdir(exist_ok=True)
  text = json.dumps([dataclasses.asdict(case) for case in cases], indent=1)
  (folder / "cases" / f"{set_name}.{model}.json").write_text(text)


def load(folder, set_name, models=None):
  """Returns the cases of one set that the folder has, for some models or for all."""
  cases = []
  for path in sorted(folder.glob(f"cases/{set_name}.*.json")):
    if models is None or path.stem.partition(".")[2] in models:
      for fields in json.loads(path.read_text()):
        cases.append(Case(**{**fields, "with_source": Result(**fields["with_source"])}))
  return cases


def report(goals):
  """Prints each goal's line, and returns the exit code."""
  for line, is_met in goals:
    print(f"{'met   ' if is_met else 'MISSED'} {line}")
  return int(not all(is_met for _, is_met in goals))
