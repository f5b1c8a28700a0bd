"""Exporting a unit as a SavedModel, once for every backend that reads one."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends import seeds
from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.building import steps
from pyiree_tf_support.backends.models.unit import Unit
from pyiree_tf_support.traces.failure import BackendError, Stage, Status, summarize_exception

SAVED_MODEL = "tfmodule.saved_model"


class ConfigurationError(ValueError):
  """A tool was set up wrongly, which is no refusal of the model."""


@contextlib.contextmanager
def tool_in_process(
  log: Path, stage: Stage, summarize: Callable[[Exception], str] = summarize_exception
) -> Iterator[None]:
  """Runs an exporter, importer or converter quietly, and reports what it raises as a refusal."""
  tf.get_logger()  # Made inside the block, its handler would keep the log's closed file.
  try:
    with steps.output_to(log), seeds.generators_preserved():
      yield
  except BackendError:
    raise
  except (OSError, MemoryError, ImportError, ConfigurationError) as error:
    raise BackendError(Status.ERROR, stage, summarize_exception(error), log.name) from error
  except Exception as error:
    raise BackendError(Status.UNSUPPORTED, stage, summarize(error), log.name) from error


def saved_model(unit: Unit, job: Job) -> Path:
  def export(folder: Path) -> dict[str, Any]:
    with tool_in_process(folder / "export.log", Stage.IMPORT):
      unit.save(folder / SAVED_MODEL)
    return {}

  key = steps.step_key("export", unit.digest)
  built = steps.start("export", key, export, job, cacheable=False).result()
  if built.failure:
    built.raise_failure(
      built.publish(job.module_dir and job.module_dir / unit.folder, ["export.log"])
    )
  return built.folder / SAVED_MODEL
