"""Telling which of the files that a validation is given is its reference, and which its targets."""

import dataclasses
import os
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.litert_runtimes import flex
from pyiree_tf_support.backends.litert_runtimes.releases import LiteRtRelease
from pyiree_tf_support.backends.prebuilt import archives, readers
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend, on_default_runtime
from pyiree_tf_support.backends.prebuilt.runtime_registry import DEFAULT as DEFAULT_RUNTIME
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.datasets import loading
from pyiree_tf_support.engine import selection, shipped_files
from pyiree_tf_support.engine.shipped_files import FileOptions
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.models import model_files
from pyiree_tf_support.models.model_files import ModelFile
from pyiree_tf_support.support.corrections import Misplaced
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.settings import Settings

# A compiled file, as a path or with options of its own.
OneFile = str | os.PathLike[str] | PrebuiltBackend
# One file, several, or several by the ids that their results are to have.
Files = OneFile | Sequence[OneFile] | Mapping[str, OneFile]

TWO_REFERENCES = "{} and --expected would both give the right answers. Leave out one of them."


@dataclasses.dataclass(frozen=True)
class GivenFiles:
  """A validation's files. With neither a `model` nor a `reference`, its request has the answers.

  Attributes:
    model: The reference, if that is a TensorFlow model.
    reference: The reference, if that is a compiled file.
    skipped: Why each other target cannot run here, by its id.
    identity: A text that tells a rerun on these files from a run on others.
    is_against_itself: The reference is the targets' one file on `cpu`, since none was given.
  """

  model: ModelFile | None
  reference: NamedBackend | None
  targets: Sequence[NamedBackend]
  identity: str
  skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
  is_against_itself: bool = False

  def with_any_implied_reference(self, request: Request) -> "GivenFiles":
    """Makes a file on `cpu` the reference, if it is alone and is to run on another runtime."""
    has_answers = self.model or self.reference or request.expected is not None
    if has_answers or request.retrained or request.save_expected is not None:
      return self
    backends = [typing.cast(PrebuiltBackend, target.backend) for target in self.targets]
    elsewhere = [backend for backend in backends if not backend.is_on_cpu]
    if not elsewhere or len({str(backend.shipped) for backend in backends}) > 1:
      return self
    on_cpu = on_default_runtime(elsewhere[0])
    assert on_cpu
    name = on_cpu.shipped.name
    reference = NamedBackend(f"{name}@{DEFAULT_RUNTIME}", f"{name}_ref", _backend_of(on_cpu))
    return dataclasses.replace(self, reference=reference, is_against_itself=True)


@dataclasses.dataclass(frozen=True)
class CommandFiles:
  """The paths on a command line, by what each is for."""

  model: ModelFile | None
  reference: Path | None
  targets: Sequence[Path]
  options: FileOptions

  @classmethod
  def of(
    cls,
    first: str,
    others: Sequence[Path],
    options: FileOptions,
    request: Request,
    custom_objects: Sequence[str] = (),
    allow_code: bool = False,
  ) -> "CommandFiles":
    """The first is the reference, unless there is `--expected`, or it is a file on its own."""
    _refuse_samples(Path(first), others)
    others = shipped_files.programs(others)
    if not readers.is_compiled_file(first):
      return cls(model_files.locate(first, custom_objects, allow_code), None, others, options)
    if custom_objects:
      raise UsageError(f"Custom objects are for a .keras or .h5 file. Leave them out for {first}.")
    is_alone = not others and request.save_expected is None
    if request.expected is not None or is_alone:
      return cls(None, None, shipped_files.programs([Path(first), *others]), options)
    if Path(first) in others and options.parameters_of(Path(first)):
      raise UsageError(
        f"{first} is given twice, and would have the same parameters both times. To compare two "
        "archives, record one with --save_expected, and validate the other with --expected."
      )
    return cls(None, Path(first), others, options)

  def started(self, settings: Settings) -> GivenFiles:
    """Returns the files with their workers started."""
    if not self.model and (settings.target_backends or settings.reference_backend != "tf"):
      flag = "--target_backends" if settings.target_backends else "--reference_backend"
      raise UsageError(f"{flag} needs a TensorFlow model. Leave it out, or give the source first.")
    of_targets, of_reference = self.options, self.options.for_reference()
    if self.reference and not self.targets and flex.ops_in(self.reference):
      # It is only recorded, and cannot run on `cpu`. So the runtime that is given is its own.
      of_targets = dataclasses.replace(of_targets, runtimes=(DEFAULT_RUNTIME,))
      of_reference = dataclasses.replace(of_reference, runtimes=self.options.runtimes[-1:])
    targets = shipped_files.targets(self.targets, of_targets)
    reference = None
    if self.reference:
      reference = _reference_of(_started(self.reference, of_reference), targets)
    return GivenFiles(
      self.model, reference, targets, shipped_files.identity(self.targets, self.options)
    )


def _refuse_samples(first: Path, others: Sequence[Path]) -> None:
  """Raises if a data set stands where a model or a compiled file should."""
  paths = [first, *others]
  found = [path for path in paths if path.suffix.lower() in loading.SUFFIXES and path.is_file()]
  found += [path for path in others if path.is_dir() and not model_files.is_saved_model(path)]
  if found:
    error = UsageError(
      f"{found[0]} is not a compiled program or a model. Give samples with --dataset, and labels "
      "with --labels."
    )
    raise error.fixed_by(Misplaced(found[0], "dataset") if len(found) == 1 else None)
  for path in others:
    if model_files.is_saved_model(path) or path.suffix.lower() in (".keras", ".h5"):
      raise UsageError(
        f"{path} is not a compiled program. Give the model first, and then its files."
      )


def of_arguments(
  reference: OneFile | None, files: Files | None, request: Request, settings: Settings
) -> GivenFiles:
  """Returns a test's files. With none, they are the prebuilt backends that the flags choose."""
  skipped: Mapping[str, str] = {}
  if files is None:
    targets, skipped = selection.prebuilt_targets(settings)
  else:
    targets = targets_of(files)
  has_answers = reference is not None or request.expected is not None
  if not has_answers and registry.lookup(settings.reference_backend).is_prebuilt:
    named = selection.reference(settings)
    targets = [target for target in targets if target.name != named.name or files is not None]
    return _checked(GivenFiles(None, named, targets, _identity(targets), skipped), request)
  model, file = None, None
  if isinstance(reference, (str, os.PathLike)) and not readers.is_compiled_file(reference):
    model = model_files.locate(os.fspath(reference))
  elif reference is not None:
    file = _reference_of(_backend_of(reference), targets)
  return _checked(GivenFiles(model, file, targets, _identity(targets), skipped), request)


def _checked(given: GivenFiles, request: Request) -> GivenFiles:
  only_records = request.save_expected is not None and (given.model or given.reference)
  if not given.targets and (given.skipped or not only_records):
    reasons = "".join(f" Cannot run {name}: {why}." for name, why in given.skipped.items())
    raise UsageError(
      "There is no compiled file to validate, and no model to compile. Give files=, register a "
      f"PrebuiltBackend that --target_backends chooses, or give compiled modules.{reasons}"
    )
  return given


def targets_of(files: Files) -> list[NamedBackend]:
  """Returns a target for each file, under the file's name unless it is given one."""
  if isinstance(files, Mapping):
    return [NamedBackend(name, name, _backend_of(file)) for name, file in files.items()]
  if isinstance(files, str) or not isinstance(files, Iterable):
    files = [files]
  files = list(files)
  for file in files:  # Or the .vmfb before it would be said to lack one.
    _refuse_an_archive(file)
  backends = [_backend_of(file) for file in files]
  names = [backend.shipped.name for backend in backends]
  if len(set(names)) < len(names):  # Two files of one name go by their paths.
    names = [os.path.relpath(str(backend.shipped)) for backend in backends]
  if len(set(names)) < len(names):
    raise UsageError("A file is given twice. Give a dict, with a name for each way of running it.")
  return [NamedBackend(name, name, each) for name, each in zip(names, backends, strict=True)]


def _backend_of(file: OneFile) -> PrebuiltBackend:
  """Returns a file's backend, with its worker started. Raises if it cannot run."""
  if isinstance(file, (str, os.PathLike)):
    return _started(Path(file), FileOptions())
  if not isinstance(file, Backend) or not file.is_prebuilt:
    raise UsageError(f"Give a compiled file as its path or a PrebuiltBackend, not {file!r:.80}.")
  reason = file.unavailable_reason()
  if reason:
    raise UsageError(f"Cannot run {file.path}: {reason}.")
  return file


def _refuse_an_archive(file: OneFile) -> None:
  if isinstance(file, (str, os.PathLike)) and archives.is_archive(Path(file)):
    raise UsageError(
      f"{file} holds only parameters. Give it as PrebuiltBackend(FILE.vmfb, parameters=...)."
    )


def _started(path: Path, options: FileOptions) -> PrebuiltBackend:
  _refuse_an_archive(path)
  (named,) = shipped_files.targets([path], options)
  return typing.cast(PrebuiltBackend, named.backend)


def _reference_of(backend: PrebuiltBackend, targets: Sequence[NamedBackend]) -> NamedBackend:
  """Returns a file as the reference. It goes by its path if a target has its name."""
  name = backend.shipped.name
  is_taken = any(target.name == name for target in targets)
  shown = os.path.relpath(str(backend.shipped)) if is_taken else name
  return NamedBackend(shown, f"{name}_ref", _with_any_flex_ops(backend, targets))


def _with_any_flex_ops(
  reference: PrebuiltBackend, targets: Sequence[NamedBackend]
) -> PrebuiltBackend:
  """Moves a reference that needs Flex ops from `cpu` to a target's runtime that has them."""
  runtimes = [target.backend.runtime for target in targets]
  able = [each for each in runtimes if isinstance(each, LiteRtRelease) and each.has_flex_ops]
  if not able or not reference.is_on_cpu or not flex.ops_in(reference.shipped.program()):
    return reference
  names = dataclasses.asdict(reference.names)
  return PrebuiltBackend(str(reference.shipped), runtime=able[0], **names)


def _identity(targets: Sequence[NamedBackend]) -> str:
  paths = [typing.cast(PrebuiltBackend, target.backend).path for target in targets]
  return shipped_files.identity(paths, FileOptions())
