"""Finding the stored results of a run."""

import functools
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.page import entries
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError

MAX_RESULT_BYTES = 64 << 20  # Far more than any result has. A zip file could unpack to any size.

_ARCHIVE = ".zip"
_BAZEL_OUTPUTS = "outputs.zip"  # It must be a zip file, so it is an error if it is not one.


def entries_of_runs(folders: Iterable[Path]) -> list[entries.Entry]:
  """Returns an entry for each result below these folders, each of which must hold one."""
  found = []
  for folder in folders:
    if not folder.is_dir():
      raise UsageError(f"{folder} is not a folder. Give the --artifacts_dir of a run.").fixed_by(
        corrections.for_path(folder)
      )
    here = list(entries_below(folder))
    if not here:  # A shard that left nothing must not pass for one that went well.
      raise UsageError(
        f"{folder} holds no *{results.SUFFIX} file. Give the --artifacts_dir of a run."
      )
    found += here
  return found


def entries_below(folder: Path) -> Iterator[entries.Entry]:
  """Yields an entry for each result below a folder, through links and in zip files too."""
  for file in _files(folder):
    if file.name.endswith(results.SUFFIX):
      with open(file, "rb") as stream:
        yield _entry(stream, str(file), file, entries.bug_report_in)
    elif file.name == _BAZEL_OUTPUTS or zipfile.is_zipfile(file):
      yield from _entries_in_zip(file)


def _files(root: Path) -> Iterator[Path]:
  """Yields the results and the zip files below a folder."""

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
      if name.endswith((results.SUFFIX, _ARCHIVE)):
        yield Path(folder, name)


def _entries_in_zip(path: Path) -> Iterator[entries.Entry]:
  try:
    with zipfile.ZipFile(path) as archive:
      read = functools.partial(_bug_report_in_zip, archive)
      for name in archive.namelist():
        if name.endswith(results.SUFFIX):
          with archive.open(name) as stream:
            yield _entry(stream, f"{path}/{name}", Path(name), read)
  except (zipfile.BadZipFile, zlib.error, EOFError) as error:
    raise results.ResultFormatError(f"{path} is damaged ({error}). Copy it again.") from None


def _bug_report_in_zip(archive: zipfile.ZipFile, reproducer: Path) -> bytes:
  try:
    with archive.open(str(reproducer / entries.BUG_REPORT)) as stream:
      return stream.read(entries.MAX_BUG_REPORT_BYTES + 1)
  except KeyError:
    return b""


def _entry(
  stream: IO[bytes], name: str, file: Path, read: entries.BugReportReader
) -> entries.Entry:
  """Reads one result. `name` is for messages, and `file` is its path as `read` takes paths."""
  content = stream.read(MAX_RESULT_BYTES + 1)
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
