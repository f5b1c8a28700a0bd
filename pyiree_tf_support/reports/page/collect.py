"""Finding the stored results of a run."""

import functools
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pyiree_tf_support.reports import results, stored_hunts
from pyiree_tf_support.reports.page import entries, hunts
from pyiree_tf_support.reports.stored_hunts import StoredHunt
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError

MAX_RESULT_BYTES = 64 << 20  # Far more than any result has. A zip file could unpack to any size.

_ARCHIVE = ".zip"
_BAZEL_OUTPUTS = "outputs.zip"  # It must be a zip file, so it is an error if it is not one.


class RunResults(NamedTuple):
  """What some folders hold. The result of a hunt's bug is in that hunt, and not in `entries`."""

  entries: list[entries.Entry]
  hunts: list[StoredHunt]


class _StoredFile(NamedTuple):
  """A result or a hunt's findings. In a zip file, its `path` begins with that file's."""

  path: Path
  content: entries.Entry | StoredHunt | None


def results_of_runs(folders: Iterable[Path]) -> RunResults:
  """Returns the results and the hunts below these folders, each of which must hold one."""
  found = RunResults(entries=[], hunts=[])
  for folder in folders:
    if not folder.is_dir():
      raise UsageError(f"{folder} is not a folder. Give the --artifacts_dir of a run.").fixed_by(
        corrections.for_path(folder)
      )
    here = results_below(folder)
    if not any(here):  # A shard that left nothing must not pass for one that went well.
      raise UsageError(
        f"{folder} holds no *{results.SUFFIX} file and no hunt. Give the --artifacts_dir of a run."
      )
    found.entries.extend(here.entries)
    found.hunts.extend(here.hunts)
  return found


def entries_below(folder: Path) -> Iterator[entries.Entry]:
  """Yields an entry for each result below a folder that is no hunt's."""
  yield from results_below(folder).entries


def results_below(folder: Path) -> RunResults:
  """Returns the results and the hunts below a folder, through links and in zip files too."""
  found = RunResults(entries=[], hunts=[])
  files = list(_stored_files(folder))
  bugs_by_folder = {}
  for path, content in files:
    if isinstance(content, StoredHunt):
      found.hunts.append(content)
      bugs_by_folder.update({path.parent / bug.folder: bug for bug in content.bugs if bug.folder})
  for path, content in files:
    if not isinstance(content, dict):
      continue
    if bug := bugs_by_folder.get(path.parent.parent):
      hunts.attach(bug, content)
    else:
      found.entries.append(content)
  return found


def _stored_files(folder: Path) -> Iterator[_StoredFile]:
  for file in _files(folder):
    if _is_stored_file(file.name):
      with open(file, "rb") as stream:
        yield _stored_file(stream, str(file), file, entries.bug_report_in)
    elif file.name == _BAZEL_OUTPUTS or zipfile.is_zipfile(file):
      yield from _stored_files_in_zip(file)


def _is_stored_file(name: str) -> bool:
  return name.endswith(results.SUFFIX) or os.path.basename(name) == stored_hunts.FILE


def _files(root: Path) -> Iterator[Path]:
  """Yields the results, the findings and the zip files below a folder."""

  def refuse(error: OSError) -> None:  # A folder that was passed over could hold a failure.
    raise error

  seen = set()
  for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
    real = os.path.realpath(folder)
    if real in seen:  # A link can lead back up.
      below.clear()
      continue
    seen.add(real)
    for name in sorted(names):
      if _is_stored_file(name) or name.endswith(_ARCHIVE):
        yield Path(folder, name)


def _stored_files_in_zip(path: Path) -> Iterator[_StoredFile]:
  try:
    with zipfile.ZipFile(path) as archive:
      read = functools.partial(_bug_report_in_zip, archive)
      for name in archive.namelist():
        if _is_stored_file(name):
          with archive.open(name) as stream:
            yield _stored_file(stream, f"{path}/{name}", Path(name), read)
  except (zipfile.BadZipFile, zlib.error, EOFError) as error:
    raise results.ResultFormatError(f"{path} is damaged ({error}). Copy it again.") from None


def _bug_report_in_zip(archive: zipfile.ZipFile, reproducer: Path) -> bytes:
  try:
    with archive.open(str(reproducer / entries.BUG_REPORT)) as stream:
      return stream.read(entries.MAX_BUG_REPORT_BYTES + 1)
  except KeyError:
    return b""


def _stored_file(
  stream: IO[bytes], name: str, file: Path, read: entries.BugReportReader
) -> _StoredFile:
  """Reads one file. `name` is for messages, and `file` is its path as `read` takes paths."""
  content = stream.read(MAX_RESULT_BYTES + 1)
  if file.name == stored_hunts.FILE:
    return _StoredFile(Path(name), stored_hunts.parse(content, name))
  return _StoredFile(Path(name), _entry(content, name, file, read))


def _entry(content: bytes, name: str, file: Path, read: entries.BugReportReader) -> entries.Entry:
  if len(content) > MAX_RESULT_BYTES:
    raise results.ResultFormatError(
      f"{name} is over {MAX_RESULT_BYTES >> 20} MiB, too large for a result. Remove it."
    )
  report, time = results.parse(content, name)

  def read_beside(reproducer: Path) -> bytes:
    """Reads a reproducer's bug report from the folder in which the result now lies.

    The artifacts may have moved, and what is now in their old place is another run's.
    """
    if not report.artifacts_dir or not reproducer.is_relative_to(report.artifacts_dir):
      return b""
    module_folder = file.parent.parent
    return read(module_folder / reproducer.relative_to(report.artifacts_dir))

  try:
    return entries.of_report(report, time, read_beside)
  except (TypeError, ValueError, LookupError, AttributeError) as error:
    raise results.ResultFormatError(f"{name} is damaged ({error!r}). Run its test again.") from None
