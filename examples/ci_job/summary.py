"""Prints the validations that were saved below a folder, as Markdown."""

import json
import sys
from pathlib import Path

METRIC = "mae"


def figure(outcome, name):
  """Returns a metric of the model's one output. A file that never ran has none."""
  value = outcome["metrics"].get("output", {}).get(name)
  return "-" if value is None else f"{float(value):.2f}"


paths = sorted(Path(sys.argv[1]).rglob("*.result.json"))
if not paths:
  sys.exit(f"No validation has saved a result below {sys.argv[1]}.")

print(f"| File | Result | {METRIC} | The source's {METRIC} |")
print("|---|---|---|---|")
failures = []
for path in paths:
  result = json.loads(path.read_text())
  failures += result["problems"]
  for name, outcome in result["outcomes"].items():
    answer = outcome["answer"]
    cells = [name, answer["label"], figure(outcome, METRIC), figure(outcome, f"reference_{METRIC}")]
    print(f"| {' | '.join(cells)} |")
    if outcome["status"] != "match":
      points = [f"- {sentence}" for sentence in answer["why"] + answer["advice"]]
      failures.append("\n".join([answer["headline"], *points]))

for failure in failures:
  print(f"\n{failure}")
