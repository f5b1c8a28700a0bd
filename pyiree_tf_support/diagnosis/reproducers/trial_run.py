"""Running a reproducer's `run.sh` in a folder of its own, before it is offered."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from pyiree_tf_support.backends.workers.child import Child
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.reproducers import check
from pyiree_tf_support.support.errors import shorten

_RUN_SH = """\
#!/bin/sh
# Exits 1 while the bug is there, 0 once it is gone, and 2 if it cannot tell.
# PYTHON chooses the interpreter, and IREE_COMPILE the compiler.
# With --git_bisect it is for `git bisect run`.
if [ "$1" = --git_bisect ]; then  # For git, 2 would mean that the bug is there, and 125 is a skip.
  sh "$0"
  code=$?
  [ $code -gt 1 ] && exit 125
  exit $code
fi
cd "$(dirname "$0")" || exit 2
python={python}
[ -x "$python" ] || python=python3
command -v "${{PYTHON:-$python}}" > /dev/null || exit 2
{other_packages}exec "${{PYTHON:-$python}}" -B check.py
"""
# For a runtime whose packages are in a folder of their own. With -S, no others are seen.
_OTHER_PACKAGES = """\
packages={folder}
[ -z "$PYTHON" ] && [ -d "$packages" ] && PYTHONPATH=$packages exec "$python" -S -B check.py
"""
# Stands in for `python -B check.py`, which it runs once the pipe has closed.
_IMPORT_AND_WAIT = """\
import contextlib, gc, os, runpy, sys
gc.disable()
with contextlib.suppress(Exception):
  import runtime
os.read({pipe}, 1)
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class TrialRun:
  """One run of the reproducer that is put together in `folder`.

  A fault may not show outside the test's process, so a reproducer is offered only once it has been
  seen to fail on its own.
  """

  def __init__(self, scratch: Path) -> None:
    self.folder = scratch / "reproducer"
    self._log = scratch / "reproducer.log"
    self.folder.mkdir()
    shutil.copyfile(check.__file__, self.folder / "check.py")
    self._write_run_sh(other_packages="")
    self._child: Child | None = None
    # The end of a pipe. Closing it lets a run that was started early go on.
    self._gate: int | None = None

  def start_early(self) -> None:
    """Has `run.sh` import the folder's `runtime.py` now, and wait for the rest of the folder.

    `run.sh` is given a stand-in for Python, which does the import and then blocks on a pipe until
    `require_failure` or `close` closes the other end.
    """
    pipe, self._gate = os.pipe()
    try:
      command = [sys.executable, "-B", "-c", _IMPORT_AND_WAIT.format(pipe=pipe)]
      python = self._log.with_name("waiting_python")
      _write_script(python, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
      self._start([pipe], {**os.environ, "PYTHON": str(python)})
    finally:
      os.close(pipe)

  def use_packages_in(self, folder: Path) -> None:
    """Has `run.sh` use a folder's packages in place of this environment's, where it finds that."""
    self.close()  # A run that was started early has imported ours.
    self._child = None
    self._write_run_sh(_OTHER_PACKAGES.format(folder=shlex.quote(str(folder))))

  def require_failure(self, budget: Budget) -> None:
    """Runs the reproducer, and raises `Undecided` unless it says that the bug is there."""
    self._open_gate()
    child = self._child
    if child is None:  # It was not started early.
      # PYTHON is cleared, since the user's may be set for some other purpose. The stored file is
      # used, since it was converted just now.
      child = self._start([], {**os.environ, "PYTHON": "", "USE_STORED_FILE": "1"})
    try:
      code = child.wait(max(budget.remaining, 0))
    except subprocess.TimeoutExpired:
      raise Undecided("the time ran out while it was being tried (--diagnosis_timeout)") from None
    if code != check.STILL_THERE:
      last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
      raise Undecided(f"the program does not fail when it runs on its own: {shorten(last_line)}")

  def close(self) -> None:
    if self._child:
      self._child.stop()
    self._open_gate()

  def _write_run_sh(self, other_packages: str) -> None:
    text = _RUN_SH.format(python=shlex.quote(sys.executable), other_packages=other_packages)
    _write_script(self.folder / "run.sh", text)

  def _start(self, pass_fds: list[int], env: dict[str, str]) -> Child:
    with open(self._log, "wb") as log:
      self._child = Child([str(self.folder / "run.sh")], log, pass_fds, env)
    return self._child

  def _open_gate(self) -> None:
    if self._gate is not None:
      os.close(self._gate)
      self._gate = None


def _write_script(path: Path, text: str) -> None:
  path.write_text(text)
  path.chmod(0o755)
