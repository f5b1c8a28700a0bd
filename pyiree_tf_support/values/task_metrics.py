"""The names of the tasks' metrics, which are needed before any task is loaded."""

# A task may have more, which its class lists.
BY_TASK = {
  "classification": ("accuracy",),
  "regression": ("mae", "rmse", "r2"),
  "segmentation": ("miou",),
  "detection": ("map", "map50"),
  "embedding": ("recall_at_1", "neighbor_overlap"),
  "tokens": ("kl", "perplexity", "same_generations", "exact_match"),
}
# Those that lie between 0 and 1.
WITHIN_UNIT = (
  "same_generations",
  "exact_match",
  "miou",
  "map",
  "map50",
  "map75",
  "recall_at_1",
  "neighbor_overlap",
)


def reference_of(metric: str) -> str:
  return f"reference_{metric}"


def drop_of(metric: str) -> str:
  return f"{metric}_drop"


def forms_of(metric: str) -> tuple[str, str, str]:
  """Returns the three figures that a metric gives where there are labels and a reference."""
  return metric, reference_of(metric), drop_of(metric)


def task_of(figure: str) -> str | None:
  """Returns the task that has a figure of this name, if one has."""
  for task, names in BY_TASK.items():
    if any(figure in forms_of(name) for name in names):
      return task
  return None
