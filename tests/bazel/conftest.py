import contextlib
import shutil
import subprocess

import pytest


class Bazel:
  """Bazel in one workspace, with a server and outputs of its own."""

  def __init__(self, workspace, output_base):
    self._workspace, self._output_base = workspace, output_base

  def run(self, command, *arguments):
    # The server ends by itself, should this process be killed before it can shut it down.
    start = ["bazel", f"--output_base={self._output_base}", "--max_idle_secs=600"]
    if command in ("build", "test"):
      arguments = ("--experimental_convenience_symlinks=ignore", *arguments)
    return subprocess.run(
      [*start, command, *arguments], cwd=self._workspace, capture_output=True, text=True
    )

  def check(self, command, *arguments):
    result = self.run(command, *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout

  def query(self, expression):
    """Returns the names of the matching targets."""
    return {label.rpartition(":")[2] for label in self.check("query", expression).split()}

  def logs_of(self, package, name):
    (folder,) = self._output_base.glob(f"execroot/*/bazel-out/*/testlogs/{package}/{name}")
    return folder


@pytest.fixture(scope="session")
def bazel_in(tmp_path_factory):
  if not shutil.which("bazel"):
    pytest.skip("bazel is not on PATH")

  @contextlib.contextmanager
  def start(workspace):
    bazel = Bazel(workspace, tmp_path_factory.mktemp("bazel_output"))
    try:
      yield bazel
    finally:
      bazel.run("clean", "--expunge")  # This also shuts the server down.

  return start
