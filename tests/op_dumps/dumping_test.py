"""Op dumps of plain TensorFlow code."""

import concurrent.futures
import linecache
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.debug.lib import debug_events_reader

from pyiree_tf_support.op_dumps.dumping import MODES, dump_ops
from pyiree_tf_support.op_dumps.reader import read_op_dump

# Their logarithms are 0, -inf and NaN.
VALUES = np.float32([[1, 0, -1]])


def doubled_log(x):
  logs = tf.math.log(x)
  return logs + logs


eager_and_graph = pytest.mark.parametrize(
  "wrap", [lambda f: f, tf.function], ids=["eager", "graph"]
)


def dumped(folder, function, *args, **options):
  with dump_ops(folder, **options):
    function(*args)
  return read_op_dump(folder)


def types(dump):
  return [op.op_type for op in dump]


def line_of(op):
  file, line = op.source.rsplit(":", 1)
  return linecache.getline(file, int(line)).strip()


def is_instrumented(function, *args):
  return "DebugIdentityV2" in str(function.get_concrete_function(*args).graph.as_graph_def())


@eager_and_graph
@pytest.mark.parametrize(
  ("mode", "facts"),
  [
    ("NO_TENSOR", ""),
    ("CURT_HEALTH", ": NaN or infinite"),
    ("CONCISE_HEALTH", ": 1 NaN and 1 infinite of 3"),
    ("SHAPE", ": float32[1,3]"),
    ("FULL_TENSOR", ": float32[1,3], 1 NaN and 1 infinite of 3"),
  ],
)
def test_each_mode_lists_the_ops_with_their_lines(tmp_path, wrap, mode, facts):
  log, add = dumped(tmp_path, wrap(doubled_log), tf.constant(VALUES), mode=mode)
  assert (log.op_type, line_of(log)) == ("Log", "logs = tf.math.log(x)")
  assert (add.op_type, line_of(add)) == ("AddV2", "return logs + logs")
  assert str(log).endswith(log.source + facts)


@eager_and_graph
def test_full_tensors_are_the_values(tmp_path, wrap):
  _, add = dumped(tmp_path, wrap(doubled_log), tf.constant([1, np.e]), mode="full_tensor")
  np.testing.assert_allclose(add.value, [0, 2], rtol=1e-6)


@pytest.mark.parametrize("mode", ["CURT_HEALTH", "CONCISE_HEALTH", "FULL_TENSOR"])
def test_the_first_non_finite_op_is_the_maker(tmp_path, mode):
  function = tf.function(lambda x: doubled_log(x - 1))
  assert dumped(tmp_path, function, tf.constant(2.0), mode=mode).first_non_finite is None
  dump = dumped(tmp_path, function, tf.constant(1.0), mode=mode)
  assert dump.first_non_finite.op_type == "Log"
  assert "First NaN or infinity: Log 'Log'" in str(dump).splitlines()[-1]


def test_the_first_nan_can_come_after_an_infinity(tmp_path):
  dump = dumped(tmp_path, lambda: tf.math.log(0.0) * 0)
  assert (dump.first_non_finite.op_type, dump.first_nan.op_type) == ("Log", "Mul")


@pytest.mark.parametrize(
  ("mode", "question"),
  [("NO_TENSOR", "first_non_finite"), ("SHAPE", "first_non_finite"), ("CURT_HEALTH", "first_nan")],
)
def test_a_mode_that_cannot_tell_does_not_say_all_is_well(tmp_path, mode, question):
  dump = dumped(tmp_path, doubled_log, VALUES, mode=mode)
  assert "No NaN" not in dump.summary()
  with pytest.raises(ValueError, match="does not record .* CONCISE_HEALTH"):
    getattr(dump, question)


def test_nested_functions_in_a_loop(tmp_path):
  nested = tf.function(doubled_log)

  @tf.function
  def count_down(x):
    total = 0.0
    for _ in tf.range(4):
      total += nested(x)
      x -= 1
    return total

  dump = dumped(tmp_path, count_down, tf.constant(2.0))
  logs = [op for op in dump if op.op_type == "Log"]
  assert [(op.infinities, op.nans) for op in logs] == [(0, 0), (0, 0), (1, 0), (0, 1)]
  assert (dump.first_non_finite, dump.first_nan) == (logs[2], logs[3])
  assert (logs[2].graph, line_of(logs[2])) == ("doubled_log", "logs = tf.math.log(x)")


@pytest.mark.parametrize("maker_is_inside", [False, True])
def test_an_op_that_passes_a_nan_on_never_comes_before_its_maker(tmp_path, maker_is_inside):
  scale = tf.Variable(2.0)

  def slow_to_record(x):
    # Records within a graph keep their order, so the logarithm's waits for the product's.
    product = tf.matmul(tf.fill([600, 600], x), tf.fill([600, 600], x))
    return tf.math.log(x * scale), product

  @tf.function
  def outer(x):
    if maker_is_inside:
      return tf.function(slow_to_record)(x)[0] + 1
    return tf.function(lambda y: y * scale)(slow_to_record(x)[0])

  assert dumped(tmp_path, outer, tf.constant(-1.0)).first_nan.op_type == "Log"


def test_threads_that_start_in_the_block_and_before_it(tmp_path):
  with concurrent.futures.ThreadPoolExecutor(1) as older:
    older.submit(int).result()
    with dump_ops(tmp_path, op_regex="Log|Exp"):
      newer = threading.Thread(target=doubled_log, args=[VALUES])
      newer.start()
      newer.join()
      older.submit(tf.function(lambda: tf.exp(1.0))).result()
    after = tf.function(doubled_log)
    assert not older.submit(is_instrumented, after, VALUES).result()
  assert types(read_op_dump(tmp_path)) == ["Log", "Exp"]


def test_keras_training(tmp_path):
  def root_loss(expected, predicted):
    return keras.ops.sqrt(predicted - expected)

  model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, kernel_initializer="ones")])
  model.compile("sgd", root_loss, jit_compile=False)
  inputs, expected = np.float32([[4], [4]]), np.float32([[0], [9]])
  dump = dumped(tmp_path, lambda: model.fit(inputs, expected, 1, verbose=0, shuffle=False))
  roots = [op for op in dump if op.op_type == "Sqrt"]
  assert [op.finite for op in roots] == [True, False]
  assert dump.first_non_finite is roots[1]
  assert line_of(roots[1]) == "return keras.ops.sqrt(predicted - expected)"
  assert any(op.op_name.startswith("gradient_tape/") for op in dump if op.op_name)


def test_a_function_for_xla_runs_as_one_op_and_keeps_its_gradient(tmp_path):
  nested = tf.function(doubled_log)
  compiled = tf.function(lambda x: nested(x), jit_compile=True)
  x = tf.Variable(-4.0)
  with dump_ops(tmp_path), tf.GradientTape() as tape:
    nested(tf.constant(1.0))
    assert tape.gradient(compiled(x + 0), x) == -0.5
  assert "lambda" in read_op_dump(tmp_path).first_nan.op_type


@eager_and_graph
@pytest.mark.parametrize("mode", ["NO_TENSOR", "SHAPE", "FULL_TENSOR"])
def test_filters(tmp_path, wrap, mode):
  function = wrap(lambda x: tf.unique(doubled_log(x)))

  def kept(**filters):
    return dumped(tmp_path, function, tf.constant([1.0]), mode=mode, **filters)

  assert types(kept(op_regex="Log|Add")) == ["Log", "AddV2"]
  assert types(kept(op_regex="Add", tensor_dtypes=[np.int32])) == []
  for dtypes in (["int32"], "int32", np.int32, tf.int32, lambda dtype: dtype.is_integer):
    (op,) = kept(tensor_dtypes=dtypes)
    assert op.op_type == "Unique"
    assert op.output == (1 if op.graph else None)
    assert mode == "NO_TENSOR" or op.dtype == "int32"


@eager_and_graph
@pytest.mark.parametrize("mode", MODES)
def test_no_dtype_or_rank_breaks_the_program(tmp_path, wrap, mode):
  dtypes = [tf.bool, tf.uint16, tf.bfloat16, tf.complex64, tf.dtypes.experimental.float8_e4m3fn]
  tensors = [tf.constant(np.ones(2, dtype.as_numpy_dtype)) for dtype in dtypes]
  function = wrap(lambda xs: [tf.reshape(x, [1] * 6 + [2]) for x in xs])
  dump = dumped(tmp_path, function, [*tensors, tf.constant(["a", "b"])], mode=mode)
  first = next(op for op in dump if op.op_type == "Reshape")
  assert mode != "SHAPE" or first.shape == (None, 1, 1, 1, 1, 1, 2)


@eager_and_graph
def test_a_circular_buffer_keeps_the_last_ops_and_says_so(tmp_path, wrap):
  function = wrap(lambda x: tf.exp(doubled_log(x)))
  short = dumped(tmp_path, function, tf.constant(VALUES), circular_buffer_size=2)
  assert (types(short), short.complete) == (["AddV2", "Exp"], False)
  assert "circular buffer" in short.summary()
  roomy = dumped(tmp_path, function, tf.constant(VALUES), circular_buffer_size=4)
  assert (types(roomy), roomy.complete) == (["Log", "AddV2", "Exp"], True)


def test_by_default_nothing_is_dropped(tmp_path):
  loop = tf.function(lambda: tf.while_loop(lambda x: x < 1100, lambda x: [x + 1], [0.0]))
  assert types(dumped(tmp_path, loop)).count("AddV2") == 1100


def test_dumping_is_off_after_an_exception(tmp_path):
  function = tf.function(doubled_log)
  function(VALUES)
  with pytest.raises(KeyError), dump_ops(tmp_path):
    function(VALUES)
    assert is_instrumented(function, VALUES)
    raise KeyError
  assert not is_instrumented(function, VALUES)
  assert not is_instrumented(tf.function(lambda x: function(x)), VALUES)
  function(VALUES)
  doubled_log(VALUES)
  assert types(read_op_dump(tmp_path)) == ["Log", "AddV2"]


def test_a_dataset_outlives_the_block(tmp_path):
  with dump_ops(tmp_path):
    dataset = tf.data.Dataset.from_tensors(VALUES).map(doubled_log)
    list(dataset)
  assert len(list(dataset)) == 1
  assert read_op_dump(tmp_path).first_nan.op_type == "IteratorGetNext"


def test_a_dump_replaces_the_last_and_tensorflows_reader_opens_it(tmp_path):
  (tmp_path / "notes.txt").write_text("mine")
  dumped(tmp_path, tf.function(doubled_log), VALUES, mode="SHAPE")
  dumped(tmp_path, tf.exp, tf.constant(1.0))
  with debug_events_reader.DebugDataReader(str(tmp_path)) as reader:
    reader.update()
    assert [execution.op_type for execution in reader.executions()] == ["Exp"]
    assert not reader.graph_execution_traces()
  assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folders_name_is_not_a_pattern(tmp_path):
  assert types(dumped(tmp_path / "test[0]", tf.exp, tf.constant(1.0))) == ["Exp"]


@pytest.mark.parametrize(
  ("options", "message"),
  [
    ({"mode": "HEALTH"}, "'HEALTH' is not a mode.*NO_TENSOR, CURT_HEALTH"),
    ({"op_regex": "("}, "not a regular expression"),
    ({"op_regex": ["Log"]}, "must be a string"),
    ({"tensor_dtypes": ["float33"]}, "'float33' in tensor_dtypes is not a TensorFlow dtype"),
    ({"tensor_dtypes": []}, "tensor_dtypes is empty"),
    ({"circular_buffer_size": 1.5}, "must be a whole number"),
  ],
)
def test_a_bad_option_is_explained_before_anything_is_written(tmp_path, options, message):
  with pytest.raises(ValueError, match=message), dump_ops(tmp_path / "dump", **options):
    pass
  assert not (tmp_path / "dump").exists()


def test_dumps_do_not_nest(tmp_path):
  with dump_ops(tmp_path):
    with pytest.raises(RuntimeError, match="being dumped already"), dump_ops(tmp_path / "inner"):
      pass
    tf.exp(tf.constant(1.0))
  assert types(read_op_dump(tmp_path)) == ["Exp"]


def test_a_missing_or_damaged_dump_is_explained(tmp_path):
  with pytest.raises(FileNotFoundError, match="holds no op dump"):
    read_op_dump(tmp_path)
  dumped(tmp_path, doubled_log, VALUES)
  (executions,) = tmp_path.glob("*.execution")
  executions.write_bytes(executions.read_bytes()[:-5])
  with pytest.raises(ValueError, match="is damaged"):
    read_op_dump(tmp_path)
