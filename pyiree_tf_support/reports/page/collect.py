"""Finding the stored results of a run."""

import functools
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.page import entries
from pyiree_tf_support.support.errors import UsageError

MAX_RESULT_BYTES = 64 << 20

_ARCHIVE, _BAZEL_OUTPUTS = ".zip", "outputs.zip"


def entries_below(folder: Path) -> Iterator[entries.Entry]:
  """Yields an entry for each result below a folder, through links and in zip files too."""
  for file in _files(folder):
    if file.name.endswith(_ARCHIVE):
      if file.name == _BAZEL_OUTPUTS or zipfile.is_zipfile(file):
        yield from _entries_in_zip(file)
    else:
      with open(file, "rb") as stream:
        yield _entry(stream, str(file), file, entries.bug_report_in)


def _files(root: Path) -> Iterator[Path]:
  def refuse(error: OSError) -> None:  # A folder that was passed over could hold a failure.
    raise error

  seen = set()
  for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
    if (real := os.path.realpath(folder)) in seen:  # A link can lead back up.
      below.clear()
      continue
    seen.add(real)
    wanted = (name for name in names if name.endswith((results.SUFFIX, _ARCHIVE)))
    yield from (Path(folder, name) for name in sorted(wanted))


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
  stream: IO[bytes], name: str, file: Path, read: Callable[[Path], bytes]
) -> entries.Entry:
  content = stream.read(MAX_RESULT_BYTES + 1)
  if len(content) > MAX_RESULT_BYTES:
    raise results.ResultFormatError(
      f"{name} is over {MAX_RESULT_BYTES >> 20} MiB, too large for a result. Remove it."
    )
  report, time = results.parse(content, name)

  def read_beside(reproducer: Path) -> bytes:
    """The artifacts may have moved, and what is now in their old place is another run's."""
    if not report.artifacts_dir or not reproducer.is_relative_to(report.artifacts_dir):
      return b""
    return read(file.parent.parent / reproducer.relative_to(report.artifacts_dir))

  try:
    return entries.of_report(report, time, read_beside)
  except (TypeError, ValueError, LookupError, AttributeError) as error:
    raise results.ResultFormatError(f"{name} is damaged ({error!r}). Run its test again.") from None


def entries_of_runs(folders: Iterable[Path]) -> list[entries.Entry]:
  found = []
  for folder in folders:
    here = list(entries_below(folder)) if folder.is_dir() else []
    if not here:  # A shard that left nothing must not pass for one that went well.
      lack = f"holds no *{results.SUFFIX} file" if folder.is_dir() else "is not a folder"
      raise UsageError(f"{folder} {lack}. Give the --artifacts_dir of a run.")
    found += here
  return found
