"""Saving and loading traces."""

import collections
import enum
import itertools
import os
import pathlib
import pickle
import subprocess
import sys
import tracemalloc

import hypothesis
import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.checked_files import TraceFormatError
from pyiree_tf_support.traces.storage import FORMAT_VERSION
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import structure

Pair = collections.namedtuple("Pair", "left right")
SAMPLE = pathlib.Path(__file__).parents[1] / "samples/trace_format_1"


@pytest.fixture(scope="session")
def echoes(record):
  return lambda *values: record(lambda module: [module.echo(value) for value in values])


def results(folder):
  return [call.result for call in Trace.load(folder)]


def files(folder):
  return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def exactly(value):
  """Returns a form that is equal only when structure, types and bits are, without `check_same`."""
  if isinstance(value, (np.ndarray, np.generic)):
    content = value.tolist() if value.dtype == object else value.tobytes()
    return value.dtype, value.shape, content
  items = structure.children(value)
  if items is None:
    return repr(value)
  return type(value).__name__, [(step, exactly(child)) for step, child in items]


def edit(path, **fields):
  path.write_bytes(pickle.dumps({**pickle.loads(path.read_bytes()), **fields}))


DTYPES = st.sampled_from(["?", "i1", "i8", ">i4", "u8", "f2", "f4", "f8", "c8", "c16", "U3", "S3"])
SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
VALUES = st.recursive(
  st.one_of(
    hnp.arrays(DTYPES, SHAPES),
    hnp.arrays("u2", SHAPES).map(lambda bits: bits.view(ml_dtypes.bfloat16)),
    hnp.arrays(object, SHAPES, elements=st.binary(max_size=3)),
    st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers(),
    st.text(max_size=3) | st.binary(max_size=3),
  ),
  lambda inner: st.one_of(
    st.lists(inner, max_size=2),
    st.lists(inner, max_size=2).map(tuple),
    st.builds(Pair, inner, inner),
    st.dictionaries(st.sampled_from(["a", "b", 3]), inner),
  ),
  max_leaves=5,
)


@hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=150)
@hypothesis.given(VALUES, VALUES)
def test_values_come_back_bit_for_bit(record, tmp_path_factory, value, keyword):
  folder = tmp_path_factory.getbasetemp() / "bit_for_bit"
  record(lambda module: module.echo(value, extra=keyword)).serialize(folder)
  (call,) = Trace.load(folder)
  assert exactly((call.inputs, call.kwargs, call.result)) == exactly(
    ((value,), {"extra": keyword}, value)
  )


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn", "int4"])
def test_extended_dtypes_come_back(echoes, tmp_path, dtype):
  value = np.array([[1, 2], [3, 4]], getattr(ml_dtypes, dtype))
  echoes(value).serialize(tmp_path)
  assert exactly(results(tmp_path)) == exactly([value])


def test_every_attribute_comes_back(echoes, tmp_path):
  trace = echoes(1, Pair(np.ones(2), "a"))
  trace.calls[0].failure = Failure(Status.CRASH, Stage.RUN, "SIGSEGV", "worker.log")
  trace.calls[1].rtol, trace.calls[1].seconds = 0.5, 0.25
  trace.serialize(tmp_path)
  loaded = Trace.load(tmp_path)
  assert {**vars(loaded), "calls": None} == {**vars(trace), "calls": None}
  assert loaded.calls[0].failure == trace.calls[0].failure
  assert loaded.get_profile() == trace.get_profile()
  assert str(loaded) == str(trace)


def test_a_call_can_be_stored_alone(tmp_path):
  ModuleCall("f", (1, 2), 3, ("i32=1",), ("i32=3",), atol=0.5).serialize(tmp_path)
  call = ModuleCall.load(tmp_path)
  assert (call.inputs, call.outputs, call.atol) == ((1, 2), (3,), 0.5)
  assert call.serialized_inputs == ("i32=1",)


def test_other_objects_are_stored_as_text(echoes, tmp_path):
  mode = enum.Enum("Mode", "FAST").FAST
  echoes({mode: [mode, np.datetime64("2020-01-01")]}).serialize(tmp_path)
  ((key, (first, second)),) = results(tmp_path)[0].items()
  assert key == first == repr(mode)
  assert "2020-01-01" in second


@pytest.mark.parametrize(("count", "first"), [(1, "call_0"), (10, "call_0"), (11, "call_00")])
def test_the_layout(echoes, tmp_path, count, first):
  echoes(*range(count)).serialize(tmp_path)
  assert files(tmp_path / first) == ["input_0.pkl", "metadata.pkl", "output_0.pkl"]
  assert results(tmp_path) == list(range(count))


def test_a_folders_name_is_not_a_pattern(echoes, tmp_path):
  echoes(1).serialize(tmp_path / "t[0]")
  assert results(tmp_path / "t[0]") == [1]


def test_a_shorter_trace_replaces_a_longer_one_and_other_files_stay(echoes, tmp_path):
  echoes((1, 2), 3, 4).serialize(tmp_path / "used")
  foreign = ["call_0/plot.png", "call_1/notes.txt", "call_notes.txt", "mine.pkl"]
  for name in foreign:
    (tmp_path / "used" / name).write_text(name)
  for folder in ("used", "new"):
    echoes(5).serialize(tmp_path / folder)
  assert results(tmp_path / "used") == [5]
  assert files(tmp_path / "used") == sorted(files(tmp_path / "new") + foreign)


_KILLED_WRITER = """
import os, signal, sys
from pyiree_tf_support.traces.trace import Trace

new, old, root = Trace.load(sys.argv[1]), Trace.load(sys.argv[2]), sys.argv[3]

def die_at(step):
  steps = iter(range(step, -1, -1))
  def hook(event, _):
    if event in ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir") and not next(steps):
      os.kill(os.getpid(), signal.SIGKILL)
  sys.addaudithook(hook)

for step in range(1000):
  old.serialize(f"{root}/{step}")
  if not os.fork():
    die_at(step)
    new.serialize(f"{root}/{step}")
    os._exit(0)
  if not os.WIFSIGNALED(os.wait()[1]):
    break
"""


def test_a_writer_killed_at_any_step_leaves_the_old_trace_or_the_new(echoes, tmp_path):
  old, new = [1, 2, 3], [(4, 5), 6]
  echoes(*old).serialize(tmp_path / "old")
  echoes(*new).serialize(tmp_path / "new")
  arguments = [tmp_path / name for name in ("new", "old", "killed")]
  subprocess.run([sys.executable, "-c", _KILLED_WRITER, *arguments], check=True)

  folders = sorted((tmp_path / "killed").iterdir(), key=lambda path: int(path.name))
  runs = [(found, len(list(steps))) for found, steps in itertools.groupby(map(results, folders))]
  assert [found for found, _ in runs] == [old, new]
  assert min(steps for _, steps in runs) > 5
  for folder in folders:
    echoes(*old).serialize(folder)
    assert (results(folder), files(folder)) == (old, files(tmp_path / "old"))


def test_a_failed_write_leaves_the_old_trace(echoes, tmp_path):
  class Unprintable:
    def __repr__(self):
      raise OSError("no")

  echoes(1).serialize(tmp_path)
  before = files(tmp_path)
  with pytest.raises(OSError):
    echoes(2, Unprintable()).serialize(tmp_path)
  assert (results(tmp_path), files(tmp_path)) == ([1], before)


def test_a_reader_never_sees_a_mix_of_two_writers(echoes, tmp_path):
  write = "import sys; from pyiree_tf_support.traces.trace import Trace; "
  write += "trace = Trace.load(sys.argv[1]); [trace.serialize(sys.argv[2]) for _ in range(60)]"
  versions = {"a": [1, 1, 1], "b": [2, 2], "shared": [0]}
  for name, values in versions.items():
    echoes(*values).serialize(tmp_path / name)
  writers = [
    subprocess.Popen([sys.executable, "-c", write, tmp_path / name, tmp_path / "shared"])
    for name in "ab"
  ]
  while any(writer.poll() is None for writer in writers):
    assert results(tmp_path / "shared") in versions.values()
  assert [writer.returncode for writer in writers] == [0, 0]


def test_any_truncated_or_missing_file_is_named(record, tmp_path):
  record(lambda m: (m.echo(np.ones(50)), m.echo(1, 2, flag=True))).serialize(tmp_path)
  for name in files(tmp_path):
    path = tmp_path / name
    whole = path.read_bytes()
    for size in (0, 1, len(whole) // 2, len(whole) - 1):
      path.write_bytes(whole[:size])
      with pytest.raises(TraceFormatError, match=f"{path}: .*truncated"):
        Trace.load(tmp_path)
    path.unlink()
    with pytest.raises(TraceFormatError, match=f"{path} is missing"):
      Trace.load(tmp_path)
    path.write_bytes(whole)


@pytest.mark.parametrize(
  ("name", "fields", "message"),
  [
    ("metadata.pkl", {"format_version": FORMAT_VERSION + 1}, "newer .* Upgrade"),
    ("call_0/metadata.pkl", {"format_version": FORMAT_VERSION + 1}, "newer .* Upgrade"),
    ("metadata.pkl", {"call_count": -1}, "damaged"),
    ("call_0/metadata.pkl", {"output_count": None}, "damaged"),
    ("call_0/metadata.pkl", {"rtol": float("inf")}, "damaged"),
    ("call_0/metadata.pkl", {"failure": {"status": "fine"}}, "damaged"),
  ],
)
def test_newer_or_damaged_metadata_is_named(echoes, tmp_path, name, fields, message):
  echoes(1).serialize(tmp_path)
  edit(tmp_path / name, **fields)
  with pytest.raises(TraceFormatError, match=f"{tmp_path / name} .*{message}"):
    Trace.load(tmp_path)


@pytest.mark.parametrize(
  ("name", "message"),
  [
    ("absent", "not a folder"),
    ("metadata.pkl", "not a folder"),
    ("call_0", "not describe a trace"),
  ],
)
def test_the_wrong_path_is_explained(echoes, tmp_path, name, message):
  echoes(1).serialize(tmp_path)
  with pytest.raises(TraceFormatError, match=message):
    Trace.load(tmp_path / name)


@pytest.mark.parametrize("name", ["metadata.pkl", "call_0/metadata.pkl", "call_0/output_0.pkl"])
@pytest.mark.parametrize("in_array", [False, True])
def test_loading_runs_no_code(echoes, tmp_path, name, in_array):
  marker = tmp_path / "ran"

  class MakesFolder:
    def __reduce__(self):
      return os.mkdir, (str(marker),)

  echoes(1).serialize(tmp_path)
  content = pickle.dumps(np.array([MakesFolder()]) if in_array else MakesFolder())
  (tmp_path / name).write_bytes(content)
  with pytest.raises(TraceFormatError, match=f"{name}: it names posix.mkdir"):
    Trace.load(tmp_path)
  assert not marker.exists()
  pickle.loads(content)
  assert marker.exists()


def test_a_stored_value_that_contains_itself_is_refused(echoes, tmp_path):
  value = []
  value.append(value)
  echoes(1).serialize(tmp_path)
  (tmp_path / "call_0/input_0.pkl").write_bytes(pickle.dumps(value))
  with pytest.raises(TraceFormatError, match="contains itself"):
    Trace.load(tmp_path)


def test_format_1_always_loads():
  """Never regenerate the sample: it stands for the traces that users have kept."""
  trace = Trace.load(SAMPLE)
  assert (trace.module_name, trace.backend_id, trace.function_name) == ("Sample", "tf_ref", "demo")
  reset, predict, divide = trace
  assert (reset.method, reset.inputs, reset.outputs) == ("reset", (), ())
  assert exactly((predict.inputs, predict.kwargs, predict.result)) == exactly(
    (
      (np.float32([[1.5, np.nan], [-0.0, np.inf]]), {"ids": [np.uint8([255]), np.bool([True])]}),
      {"training": False, "name": np.array([b"a\0", "é".encode()], object)},
      Pair(np.array([0.5, 3], ml_dtypes.bfloat16), Pair(np.array(1 - 2j, np.complex64), None)),
    )
  )
  assert predict.get_tolerances() == (0.01, None)
  assert str(divide.failure) == "error at run: division by zero"


def test_any_flipped_bit_is_refused(record, tmp_path):
  record(lambda m: m.echo(np.ones(3), flag=True, rtol=1e-3)).serialize(tmp_path)
  for name in files(tmp_path):
    whole = (tmp_path / name).read_bytes()
    for position in range(len(whole)):
      flipped = whole[position] ^ 1 << position % 8
      (tmp_path / name).write_bytes(whole[:position] + bytes([flipped]) + whole[position + 1 :])
      with pytest.raises(TraceFormatError):
        Trace.load(tmp_path)
    (tmp_path / name).write_bytes(whole)


@pytest.mark.parametrize("checksum", [b"", b"1234"])
@pytest.mark.parametrize(
  "content",
  [
    pickle.NONE + pickle.LONG_BINPUT + (20_000_000).to_bytes(4, "little"),
    pickle.NONE + pickle.PUT + b"20000000\n",
  ],
)
def test_damage_is_refused_before_it_takes_memory(echoes, tmp_path, content, checksum):
  """Unpickled, each of these takes 300 MB, and a larger number takes 60 GB."""
  echoes(1).serialize(tmp_path)
  (tmp_path / "metadata.pkl").write_bytes(content + pickle.STOP + checksum)
  tracemalloc.start()
  try:
    with pytest.raises(TraceFormatError, match="metadata.pkl: it is damaged"):
      Trace.load(tmp_path)
    _, peak = tracemalloc.get_traced_memory()
  finally:
    tracemalloc.stop()
  assert peak < 10_000_000


@pytest.mark.parametrize("name", ["call_0/output_0.pkl", "call_0"])
def test_a_file_from_another_trace_is_refused(echoes, tmp_path, name):
  for value in (1, 2):
    echoes(value).serialize(tmp_path / str(value))
  (tmp_path / "1" / name).rename(tmp_path / "gone")
  (tmp_path / "2" / name).rename(tmp_path / "1" / name)
  with pytest.raises(TraceFormatError, match="has changed since it was written"):
    Trace.load(tmp_path / "1")


def test_format_2_always_loads():
  """Never regenerate the sample: it stands for the traces that users have kept."""
  trace = Trace.load(SAMPLE.with_name("bundle_format_2") / "trace")
  assert [(call.method, call.reinitialized) for call in trace] == [
    ("rescale", False),
    ("<variables>", False),
    ("serving_default", True),
  ]
  assert exactly(trace.calls[1].result) == exactly({"total": np.float32([2, 6, 12])})
