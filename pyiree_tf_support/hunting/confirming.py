"""From a program that misses to a bug: shrinking it, and having the engine diagnose that."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.engine import selection
from pyiree_tf_support.engine.comparison import Comparison
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.report_builder import ReportBuilder, Test
from pyiree_tf_support.hunting.findings import FoundBug
from pyiree_tf_support.hunting.screening import Miss, Screen
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.settings import Settings

_PLUMBING = ("Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp", "Shape")
_TEST = '''"""Found by `pyiree-tf hunt`, in the program of seed {seed}."""

import numpy as np
import tensorflow as tf
from absl.testing import flagsaver

from pyiree_tf_support import tf_test_utils


{program}


class FoundTest(tf_test_utils.TracedModuleTestCase):
  @flagsaver.flagsaver({flags})
  def test_program(self):
    modules = tf_test_utils.compile_tf_module(Program)
    {check}


if __name__ == "__main__":
  tf.test.main()
'''
_COMPARE = "self.compare_backends(lambda module: module.f(*INPUTS), modules)"
_VALIDATE = "self.validate_backends([tuple(INPUTS)], modules, calibration=[tuple(INPUTS)])"


def smallest(screen: Screen, miss: Miss) -> Iterator[Miss]:
  """Yields each part of a program that goes wrong in the same way, and has no such part itself."""
  program, status = miss.program, miss.failure.status
  # Wrong values are found in one compile for all parts, and each failure takes several.
  rounds = [(1, 2, 3), (4, 5)] if status == Status.MISMATCH else [(1,), (2,), (3,)]
  for sizes in rounds if len(program.lines) > 1 else ():
    parts = [part for size in sizes for part in program.parts(size)]
    found = [each for each in screen.misses(parts, miss.route) if each.failure.status == status]
    names = [{line.name for line in each.program.lines} for each in found]
    if found:
      yield from (m for m, own in zip(found, names, strict=True) if not any(o < own for o in names))
      return
  yield miss


def confirm(
  screen: Screen, miss: Miss, settings: Settings, folder: Path
) -> tuple[FoundBug, ReportBuilder] | None:
  """Writes the program as a test in `folder`, and returns a bug if the diagnosis is `fault`."""
  named, program = screen.named, miss.program
  routed = named.backend.on_route(settings, miss.route) if miss.route else settings
  changed = {k: v for k, v in vars(routed).items() if v != getattr(settings, k)}
  flags = {"target_backends": [named.name], **changed}
  folder.mkdir(parents=True)
  (path := folder / "found_test.py").write_text(
    _TEST.format(
      seed=program.seed,
      program=program.class_text(),
      flags=", ".join(f"{name}={value!r}" for name, value in flags.items()),
      check=_VALIDATE if named.backend.needs_calibration else _COMPARE,
    )
  )
  written = python_files.run(path, may_import_neighbours=False)
  model, routed = Model(written.Program), dataclasses.replace(routed, diagnose=True)
  graph = model.methods["f"].declared_graph()
  if named.backend.needs_calibration:
    sample = dict(
      zip(interfaces.input_names(graph, model.instance)[0], written.INPUTS, strict=True)
    )
    named = dataclasses.replace(named, backend=named.backend.calibrated([("f", sample)]))

  def calls(module: Any) -> None:
    module.f(*written.INPUTS)

  sides = [
    Runner(model, n, Job(routed, n.id, folder)) for n in (selection.reference(routed), named)
  ]
  name = f"hunt, seed {program.seed}: {', '.join(line.op for line in program.lines)}"
  comparison = Comparison(calls, Runners(sides[0], sides[1:], folder), routed, Test(name, path))
  outcome = comparison.run()[named.id]
  # Each part was taken on its own. With an open size, a part may just have known more of it.
  is_static = all(spec.shape.is_fully_defined() for spec in graph.specs)
  only_together = outcome.status == Status.UNSUPPORTED and is_static and len(program.lines) > 1
  if not (found := outcome.diagnosis) or found.verdict != "fault" and not only_together:
    return None
  whole = [node.type for node in history.program_of(graph, set(graph.written)).nodes]
  blamed = found.op_types or [*filter(None, [found.op_type])] or whole
  blamed = blamed if found.verdict == "fault" else whole
  types = [name for name in dict.fromkeys(blamed) if name not in _PLUMBING] or list(blamed)
  bug = FoundBug(named.id, str(outcome.status), "fault", types, program.seed)
  bug.summary = outcome.summary or next(iter(outcome.details[2:3]), "").strip()
  bug.reproducer, bug.test = found.reproducer, str(path)
  return bug, comparison.builder
