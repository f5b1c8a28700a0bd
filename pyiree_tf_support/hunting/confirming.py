"""From a program that misses to a bug: shrinking it, and having the engine diagnose that."""

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.backend import Backend
from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.engine import selection
from pyiree_tf_support.engine.comparison import Comparison
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.report_builder import ReportBuilder, Test
from pyiree_tf_support.hunting import deviation
from pyiree_tf_support.hunting.findings import FoundBug
from pyiree_tf_support.hunting.screening import Miss, Screen, calibrated_on
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.settings import Settings

_PLUMBING = ("Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp", "Shape")
_FLAGS = ("iree_import", "iree_compiler_flags", "compile_timeout", "run_timeout")
_TEST = '''"""Found by `pyiree-tf hunt`, in the program of seed {seed}."""

{imports}import numpy as np
import tensorflow as tf
from absl.testing import flagsaver

from pyiree_tf_support import tf_test_utils


{program}


class FoundTest(tf_test_utils.TracedModuleTestCase):
  @flagsaver.flagsaver({flags})
  def test_program(self):
    {set_up}modules = tf_test_utils.compile_tf_module(Program)
    {check}


if __name__ == "__main__":
  tf.test.main()
'''
_COMPARE = "self.compare_backends(lambda module: module.f(*INPUTS), modules)"
_TWICE = "self.compare_backends(lambda module: [module.f(*INPUTS) for _ in range(2)], modules)"
_VALIDATE = "self.validate_backends([tuple(INPUTS)], modules, calibration=[tuple(INPUTS)])"


def smallest(screen: Screen, miss: Miss) -> Iterator[Miss]:
  """Yields each part of a program that goes wrong, and has no such part itself."""
  program, status = miss.program, miss.failure.status
  # Wrong values are found in one compile for all parts, and each failure takes several.
  rounds = [(1, 2, 3), (4, 5)] if status == Status.MISMATCH else [(1,), (2,), (3,)]
  for sizes in rounds if len(program.lines) > 1 and not miss.is_batch else ():
    parts = [part for size in sizes for part in program.parts(size)]
    wanted = (status, Status.MISMATCH)  # A wrong shape or index makes a later op fail.
    found = [each for each in screen.misses(parts, miss.route) if each.failure.status in wanted]
    names = [{line.name for line in each.program.lines} for each in found]
    found = [m for m, own in zip(found, names, strict=True) if not any(o < own for o in names)]
    yield from found
    if any(each.failure.status == status for each in found):
      return
    if found:  # It remains to be seen whether those wrong values are the cause.
      wrong = {each.program.lines[-1].name for each in found}
      rest = program.only({line.name for line in program.lines} - wrong, program.outputs)
      for again in screen.misses([rest], miss.route) if rest.lines else ():
        yield from smallest(screen, again)
      return
  yield miss


@dataclasses.dataclass(frozen=True)
class Examined:
  """With no `bug`, the program `is_explained` by rounding or a refusal, or else by nothing."""

  report: ReportBuilder
  bug: FoundBug | None = None
  is_explained: bool = False
  passes: bool = False


def confirm(
  screen: Screen, miss: Miss, settings: Settings, folder: Path, set_up: Sequence[Path] = ()
) -> Examined:
  """Writes the program as a test in `folder`, which first runs `set_up`, and diagnoses that."""
  named, program = screen.named, miss.program
  routed = named.backend.on_route(settings, miss.route) if miss.route else settings
  changed = {k: v for k in _FLAGS if (v := getattr(routed, k)) != getattr(Settings(), k)}
  changed = {k: [shlex.join(v)] if isinstance(v, tuple) else v for k, v in changed.items()}
  flags = {"target_backends": [named.name], **changed}
  count = 2 if len(program.lines) == 1 else 1  # As the screen has made.
  folder.mkdir(parents=True)
  (path := folder / "found_test.py").write_text(
    _TEST.format(
      seed=program.seed,
      imports="import runpy\n\n" * bool(set_up),
      set_up="".join(f"runpy.run_path({str(each)!r})\n    " for each in set_up),
      program=program.class_text(),
      flags=", ".join(f"{name}={value!r}" for name, value in flags.items()),
      check=_VALIDATE if named.backend.needs_calibration else _TWICE if count > 1 else _COMPARE,
    ),
    encoding="utf-8",
  )
  written = python_files.run(path, may_import_neighbours=False)
  model, routed = Model(written.Program), dataclasses.replace(routed, diagnose=True)
  graph = model.methods["f"].declared_graph()
  backend = calibrated_on(named.backend, model, graph, written.INPUTS)
  named = dataclasses.replace(named, backend=backend)

  def calls(module: Any) -> None:
    for _ in range(count):
      module.f(*written.INPUTS)

  sides = [
    Runner(model, n, Job(routed, n.id, folder)) for n in (selection.reference(routed), named)
  ]
  name = f"hunt, seed {program.seed}: {', '.join(line.op for line in program.lines[:8])}"
  comparison = Comparison(calls, Runners(sides[0], sides[1:], folder), routed, Test(name, path))
  outcome = comparison.run()[named.id]
  verdict = _verdict(outcome, miss, graph, named.backend)
  if not verdict or not (found := outcome.diagnosis):
    is_explained = outcome.status == Status.UNSUPPORTED
    is_explained |= bool(outcome.diagnosis and outcome.diagnosis.verdict != "undetermined")
    return Examined(comparison.builder, None, is_explained, bool(outcome))
  whole = [node.type for node in history.program_of(graph, set(graph.written)).nodes]
  blamed = found.op_types or [*filter(None, [found.op_type])] or whole
  blamed = blamed if found.verdict == "fault" else whole
  types = [name for name in blamed if name not in _PLUMBING] or list(blamed)
  types = list(dict.fromkeys(types)) if types[2:] else types
  bug = FoundBug(named.id, str(outcome.status), verdict, types, program.seed)
  bug.summary = outcome.summary or "; ".join(line.strip() for line in outcome.details[1:3])
  bug.summary = bug.summary.partition(" (log: ")[0]
  symptom = miss.deviation.symptom if outcome.status == Status.MISMATCH else outcome.status
  bug.variants = [f"{symptom} in {' + '.join(sorted(types))}"]
  bug.reproducer, bug.test = found.reproducer, str(path)
  return Examined(comparison.builder, bug)


def _verdict(outcome: Outcome, miss: Miss, graph: Graph, backend: Backend) -> str | None:
  """Returns None for what is no finding."""
  if outcome or not outcome.diagnosis:
    return None
  verdict, program = outcome.diagnosis.verdict, miss.program
  if outcome.status == Status.UNSUPPORTED:
    # Each part was taken on its own. With an open size, a part may just have known more of it.
    is_combination = not graph.has_open_shapes and len(program.lines) > 1
    return "fault" if verdict == "fault" or is_combination else None
  if verdict != "undetermined":
    return verdict if verdict == "fault" else None
  if outcome.status != Status.MISMATCH:
    return verdict  # No rounding explains a crash.
  is_far = not backend.quantizes and deviation.is_beyond_rounding(program, miss.deviation)
  return verdict if is_far else None
