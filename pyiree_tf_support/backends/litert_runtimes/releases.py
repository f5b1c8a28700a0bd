"""Another release of LiteRT's interpreter as a runtime, such as `tflite-runtime==2.14.0`."""

import dataclasses
import shlex
from pathlib import Path

from packaging.version import Version

from pyiree_tf_support.backends.core.programs import Instance, Job
from pyiree_tf_support.backends.litert import tflite
from pyiree_tf_support.backends.litert_runtimes import flex, op_uses, release_refusals
from pyiree_tf_support.backends.litert_runtimes.oldest_release import oldest_release
from pyiree_tf_support.backends.litert_runtimes.release_install import RuntimeRelease
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.isolated import IsolatedLauncher
from pyiree_tf_support.backends.workers.launchers import Launcher
from pyiree_tf_support.support.errors import BackendError, Stage, Status, UsageError

# The first TensorFlow whose interpreter was seen to lack the Flex ops.
_FIRST_WITHOUT_FLEX = Version("2.19.1")


class ReleaseProgram(tflite.TfliteProgram):
  """A file on another release. If that does not load it, the refusal says why."""

  made_by: "LiteRtRelease"

  def load(self, job: Job) -> Instance:
    try:
      instance = super().load(job)
    except BackendError as error:
      if not error.failure.is_rejection:
        raise
      summary = self._why_refused(error.failure.summary)
      raise BackendError(Status.UNSUPPORTED, Stage.RUN, summary, error.failure.log) from None
    if not self.made_by.has_flex_ops:
      flex.refuse_any_in(self.file, str(self.made_by.release))
    return instance

  def _why_refused(self, its_own_words: str) -> str:
    release = str(self.made_by.release)
    uses = [use for use in op_uses.read(self.file) if use.is_built_in]
    probes = [release_refusals.probe_for(use) for use in uses]
    found = self.made_by.choose_worker().ask("finds_ops_of", contents=probes, release=release)
    lacking = [use for use, is_found in zip(uses, found, strict=True) if not is_found]
    if not lacking:
      return f"{release} does not load the file, although it has all of its ops: {its_own_words}"
    return release_refusals.summary_of(release, lacking, oldest_release(self.file))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LiteRtRelease(StorableRuntime):
  """The interpreter of one release, in a worker that has only its packages. See `on_release`."""

  program_class = ReleaseProgram

  release: RuntimeRelease

  @property
  def has_flex_ops(self) -> bool:
    is_tensorflow = self.release.package.startswith("tensorflow")
    return is_tensorflow and Version(self.release.version) < _FIRST_WITHOUT_FLEX

  @property
  def takes_one_core(self) -> bool:
    return not self.has_flex_ops and not self.python  # TensorFlow's kernels have threads.

  @property
  def requirements(self) -> list[str]:
    return self.release.requirements

  @property
  def packages_folder(self) -> Path | None:
    return None if self.python else self.release.installed()

  @property
  def launcher(self) -> Launcher:
    """Another Python must have the release already. For this one, it is installed in the cache."""
    folder = self.packages_folder
    return IsolatedLauncher(folder) if folder else super().launcher

  def timing_setup(self, threads: int) -> str:
    return tflite.on_cpu().timing_setup(threads)

  def version(self) -> str:
    """Names the release. The worker refuses to load a file on any other."""
    return f"{self.release.package} {self.release.version}"

  def unavailable_reason(self) -> str | None:
    """Installs the release. If it cannot, that is a `UsageError`, and no reason to skip a test."""
    if self.python:
      lack = self._lack_there()
      return lack and f"{lack}. Run there: pip install {shlex.join(self.requirements)}"
    if cause := tflite.why_unusable(self.choose_worker(), str(self.release)):
      raise UsageError(
        f"{self.release} does not work as it is installed ({cause}). Delete "
        f"{self.packages_folder}, and the next run installs it again."
      )
    return None

  def _lack_there(self) -> str | None:
    survey = self.survey()
    if survey.link_failure or survey.lack:
      return survey.lack
    if survey.version != self.version():
      has = f"has {survey.version}, and not" if survey.version else "does not have"
      return f"the other Python {has} {self.version()}"
    cause = tflite.why_unusable(self.choose_worker(), str(self.release))
    return cause and f"the other Python cannot load the runtime ({cause})"


def on_release(name: str) -> LiteRtRelease:
  """Returns the runtime that `PACKAGE==VERSION` names. It is installed when it is first used."""
  release = RuntimeRelease.named(name)
  on_cpu = tflite.on_cpu()
  return LiteRtRelease(
    name=name,
    worker_class=on_cpu.worker_class,
    suffix=on_cpu.suffix,
    package=release.package,
    options={**on_cpu.options, "release": str(release)},
    release=release,
  )
