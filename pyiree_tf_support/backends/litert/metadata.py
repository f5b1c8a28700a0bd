"""A `.tflite` file's own metadata: its classes' names, its normalisation and its sample rate.

That is a second flatbuffer, which lies in one of the model's buffers and describes its first graph.
The names are in a text file, in a zip archive that is appended to the model.
"""

import enum
import math
import mmap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pyiree_tf_support.backends.core.opened_file import KERAS_EXPORTS
from pyiree_tf_support.backends.litert.flat_tables import FlatTable
from pyiree_tf_support.backends.litert.signatures import (
  BufferField,
  ModelField,
  NamedIndexField,
  SignatureField,
  SubgraphField,
  TensorField,
)
from pyiree_tf_support.datasets import pixel_scaling
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.datasets.pixel_scaling import PixelScaling

_T = TypeVar("_T")

_BUFFER_NAME = "TFLITE_METADATA"
_MARK = b"M001"
# The largest description, and the largest list of names. ImageNet's 21,843 take under 1 MiB.
_MAX_BYTES = 16 << 20
# The most entries in one of a description's lists, such as an output's files: one to a language.
_MAX_ENTRIES = 256

# The fields of the metadata schema's tables, in order, as far as they are needed.
_RootField = enum.IntEnum("_RootField", "name description version graphs", start=0)
_GraphField = enum.IntEnum("_GraphField", "name description inputs outputs", start=0)
_EndField = enum.IntEnum("_EndField", "name description axes content steps stats files", start=0)
_FileField = enum.IntEnum("_FileField", "name description type", start=0)
_UnionField = enum.IntEnum("_UnionField", "type value", start=0)
_NormalizationField = enum.IntEnum("_NormalizationField", "mean std", start=0)
_AudioField = enum.IntEnum("_AudioField", "sample_rate", start=0)
# The schema's numbers for the type of a step, of a content, and of two kinds of file.
_NORMALIZATION = 1
_AUDIO = 4
_NAMES_ALONG_AN_AXIS = 2
_NAMES_OF_VALUES = 3


def read(path: Path, name: str) -> FileMetadata | None:
  """Returns a file's metadata under this name, or None if it has none. Damage does not raise."""
  try:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
      model = FlatTable.root(content)
      for entry in model.tables(ModelField.metadata):
        if entry.text(NamedIndexField.name) == _BUFFER_NAME:
          return _MetadataReader(path, content, model).read(entry, name)
  except (OSError, ValueError):  # The model itself is damaged, which whatever runs it will say.
    return None
  return None


class _MetadataReader:
  """Reads each part on its own, so that a damaged one costs no other."""

  def __init__(self, path: Path, content: mmap.mmap, model: FlatTable) -> None:
    self._path = path
    self._content = content
    self._model = model
    self._flaws: list[str] = []

  def read(self, entry: FlatTable, name: str) -> FileMetadata:
    graph = self._tried(self._description, entry)
    if graph is None:
      return FileMetadata(name, flaws=self._flaws)
    return FileMetadata(
      name,
      functions=self._functions(),
      class_names=self._tried(self._class_names, graph) or (),
      scaling=self._tried(self._scaling, graph),
      sample_rate=self._tried(_sample_rate, graph),
      flaws=self._flaws,
    )

  def _tried(self, read: Callable[[FlatTable], _T], table: FlatTable) -> _T | None:
    try:
      return read(table)
    except ValueError as error:
      self._flaws.append(str(error).rstrip("."))
    except IndexError:
      self._flaws.append("it refers to a part of the model that is not there")
    return None

  def _description(self, entry: FlatTable) -> FlatTable | None:
    """Returns the table that describes the first graph."""
    buffer = self._model.tables(ModelField.buffers)[entry.number(NamedIndexField.index, "I")]
    start, size = buffer.span(BufferField.data)
    if not size:  # A large file keeps its buffers after the flatbuffer.
      start, size = buffer.number(BufferField.offset, "Q"), buffer.number(BufferField.size, "Q")
    if size > _MAX_BYTES:
      raise ValueError(f"it has over {_MAX_BYTES:,} bytes")
    content = self._content[start : start + size]
    if content[4:8] != _MARK:
      raise ValueError("it is damaged, or of an unknown version")
    graphs = _entries(FlatTable.root(content), _RootField.graphs)
    return graphs[0] if graphs else None

  def _functions(self) -> list[str]:
    """Returns the names of the first graph, if the file has another function too."""
    graphs = {
      each.text(SignatureField.key): each.number(SignatureField.subgraph, "I")
      for each in self._model.tables(ModelField.signatures)
    }
    own = [name for name, graph in graphs.items() if graph == 0]
    if set(own) & set(KERAS_EXPORTS):
      own += KERAS_EXPORTS
    return own if graphs.keys() - set(own) else []

  def _shapes(self, side: int) -> list[tuple[int, ...]]:
    """Returns the shapes of the first graph's inputs or outputs. An open size is negative."""
    graph = self._model.tables(ModelField.subgraphs)[0]
    tensors = graph.tables(SubgraphField.tensors)
    ends = [tensors[index] for index in graph.numbers(side, "I")]
    return [
      end.numbers(TensorField.open_shape, "i") or end.numbers(TensorField.shape, "i")
      for end in ends
    ]

  def _scaling(self, graph: FlatTable) -> PixelScaling | None:
    found = []
    for described in _entries(graph, _GraphField.inputs):
      steps = _entries(described, _EndField.steps)
      found += [table for step in steps if (table := _member(step, _NORMALIZATION))]
    if not found:
      return None
    shapes = self._shapes(SubgraphField.inputs)
    if len(found) > 1 or len(shapes) > 1:
      raise ValueError("a normalisation is used only if it is the one step for the only input")
    mean = found[0].numbers(_NormalizationField.mean, "f")
    std = found[0].numbers(_NormalizationField.std, "f")
    scaling = pixel_scaling.stated((0, 255), mean, std)
    assert scaling
    if scaling.channels not in (1, *shapes[0][-1:], *shapes[0][1:][-3:-2]):
      raise ValueError(f"it normalises {scaling.channels} channels, which the input does not have")
    return scaling

  def _class_names(self, graph: FlatTable) -> tuple[str, ...]:
    kinds = {}  # By the name of each output's first list. Any further ones are translations.
    for described in _entries(graph, _GraphField.outputs):
      for file in _entries(described, _EndField.files):
        kind = file.number(_FileField.type, "B")
        if kind in (_NAMES_ALONG_AN_AXIS, _NAMES_OF_VALUES):
          kinds[file.text(_FileField.name)] = kind
          break
    if not kinds:
      return ()
    if len(kinds) > 1:
      raise ValueError("its outputs have different lists of class names")
    file_name, kind = kinds.popitem()
    names = _lines_in_archive(self._path, file_name)
    if len(names) < 2:  # One name is that of a score, and does not say what the other class is.
      return ()
    shapes = self._shapes(SubgraphField.outputs)
    if kind == _NAMES_ALONG_AN_AXIS and not any(_has_room(shape, len(names)) for shape in shapes):
      raise ValueError(f"it names {len(names):,} classes, and no output has as many")
    return names


def _has_room(shape: Sequence[int], classes: int) -> bool:
  """Whether an output may have a score for each class, or one that decides between two."""
  sizes = shape[1:] or shape
  if classes == 2 and abs(math.prod(sizes)) == 1:
    return True
  return classes in sizes or not sizes or sizes[-1] < 0


def _sample_rate(graph: FlatTable) -> int | None:
  for described in _entries(graph, _GraphField.inputs):
    content = described.table(_EndField.content)
    audio = _member(content, _AUDIO) if content else None
    if audio:
      return audio.number(_AudioField.sample_rate, "I") or None
  return None


def _member(holder: FlatTable, wanted_type: int) -> FlatTable | None:
  """Returns the value of the union that a table starts with, if it is of this type."""
  is_wanted = holder.number(_UnionField.type, "B") == wanted_type
  return holder.table(_UnionField.value) if is_wanted else None


def _entries(table: FlatTable, field: int) -> list[FlatTable]:
  if table.count(field, "I") > _MAX_ENTRIES:
    raise ValueError(f"one of its lists has over {_MAX_ENTRIES} entries")
  return table.tables(field)


def _lines_in_archive(path: Path, name: str) -> tuple[str, ...]:
  """Returns the lines of an appended file. An empty one keeps its place, except at the end."""
  import zipfile  # Few files need it.

  try:
    with zipfile.ZipFile(path) as archive, archive.open(name) as file:
      content = file.read(_MAX_BYTES + 1)
  except Exception:  # Each way of packing has errors of its own.
    raise ValueError(f"its list of class names, {name!r:.60}, is missing or damaged") from None
  if len(content) > _MAX_BYTES:
    raise ValueError(f"its list of class names has over {_MAX_BYTES:,} bytes")
  lines = content.rstrip().splitlines()
  return tuple(line.decode("utf-8-sig", errors="replace").strip() for line in lines)
