"""Examining a `.tflite` file against another file, its right answers, or nothing."""

import copy
import dataclasses
import functools
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from keras import layers

from benchmarks import faulty_kernels
from benchmarks.quantization import integer_results
from benchmarks.quantization_models import FakeQuantized, converter_of
from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.cli import main
from pyiree_tf_support.diagnosis.quantization import layer_names
from pyiree_tf_support.module_utils import PrebuiltBackend
from tests import stock_tools as stock
from tests.diagnosis.sourceless_cases import bound, case_of, diagnosis_of
from tests.harness import module_of

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.uniform(0, 1, (90, 8)))
CALIBRATION, SAMPLES = X[24:], X[:24]


def files_of(folder, *inner):
  """Returns a function that converts a model of these layers."""
  keras.utils.set_random_seed(0)
  model = keras.Sequential([keras.Input([8], name="x"), *inner], name="net")
  model.export(str(folder / "saved"), verbose=False)

  @functools.cache
  def convert(scheme, factor=1):
    path = folder / f"{scheme}_{factor}.tflite"
    path.write_bytes(converter_of(folder / "saved", scheme, CALIBRATION * factor).convert())
    return path

  return convert


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
  return files_of(
    tmp_path_factory.mktemp("files"),
    layers.Dense(160, "relu", name="hidden"),
    layers.Dense(16, bias_initializer="ones", name="middle"),
    layers.LayerNormalization(name="norm"),
    layers.Dense(4, name="head"),
  )


@pytest.fixture(scope="module")
def answers(file_of):
  return bound(file_of("float32"))[1](SAMPLES)


@pytest.fixture(params=["file", "answers", "nothing"])
def held_to(request, file_of, answers):
  return {
    "file": {"reference": file_of("float32")},
    "answers": {"expected": answers},
    "nothing": {},
  }[request.param]


def examined(file, samples=SAMPLES, **fields):
  found = diagnosis_of(case_of(file, samples, **fields))
  return found, "\n".join(found.lines)


def edited(path, folder, change):
  """Returns a copy of a file in which `change` has edited its second dense op."""
  file = flatbuffer.Flatbuffer(path)
  graph = file.model.subgraphs[0]
  change(file, [op for op in graph.operators if file.type_of(op) == "FULLY_CONNECTED"][1])
  (folder / "edited.tflite").write_bytes(flatbuffer.packed(file.model))
  return folder / "edited.tflite"


def with_other_weights(file, op):
  buffer = file.model.buffers[file.model.subgraphs[0].tensors[op.inputs[1]].buffer]
  weights = buffer.data.view(np.float32)
  noise = np.random.default_rng(1).normal(0, 0.2 * weights.std(), weights.shape)
  buffer.data = np.float32(weights + noise).view(np.uint8)


def with_a_relu(file, op):
  op.builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.RELU_N1_TO_1


@pytest.mark.parametrize("scheme", ["float16", "dynamic", "int8", "uint8_io"])
def test_a_sound_file_has_ordinary_loss_and_its_layers_have_names(file_of, held_to, scheme):
  found, said = examined(file_of(scheme), **held_to)
  assert (found.verdict, found.causes) == ("quantization", ("quantization",))
  assert ("The weights are the reference's" in said) == ("reference" in held_to)
  assert ("give the reference's answers" in said) == ("expected" in held_to)
  assert "source" not in said
  assert {"net/hidden", "net/middle"} <= {row["layer"] for row in found.layers}


def test_a_bad_calibration_is_found_and_no_gain_is_promised(file_of, held_to):
  found, said = examined(file_of("int8", factor=255), **held_to)
  assert found.verdict == "calibration" and "would give" not in said
  assert "The file expects 'x' in [0, 255]" in said and "0 to 255, where these are 0 to 1" in said


def test_generated_inputs_never_lead_to_calibration(file_of):
  found, _ = examined(file_of("int8", factor=255), reference=file_of("float32"), is_made_up=True)
  assert "calibration" not in found.causes, found.lines


def test_a_wrong_kernel_is_found_with_a_reproducer(file_of, held_to, tmp_path):
  name = integer_results(file_of("int8"))[1]
  faulty = faulty_kernels.with_fault(PrebuiltBackend(file_of("int8")), tensor=name, steps=2)
  found, said = examined(faulty, folder=tmp_path / "bug", **held_to)
  assert (found.verdict, found.at_fault, found.layer) == ("fault", "runtime", "net/middle")
  assert "The runtime's FULLY_CONNECTED is wrong" in said
  assert subprocess.run([f"{found.reproducer}/run.sh"], capture_output=True).returncode == 1


def test_other_weights_are_named_in_their_layer(file_of, tmp_path):
  reference = edited(file_of("float32"), tmp_path, with_other_weights)
  found, said = examined(file_of("int8"), reference=reference)
  assert (found.verdict, found.layer) == ("different_model", "net/middle")
  assert "The rest of the file is the reference's." in said and "source" not in said


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_another_graph_with_the_same_weights_is_named_too(file_of, tmp_path, scheme):
  found, said = examined(
    file_of(scheme), reference=edited(file_of("float32"), tmp_path, with_a_relu)
  )
  assert (found.verdict, found.layer) == ("different_model", "net/middle")
  assert "its result is off by up to" in said


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_the_answers_of_another_model_are_not_put_down_to_rounding(file_of, tmp_path, scheme):
  expected = bound(edited(file_of("float32"), tmp_path, with_other_weights))[1](SAMPLES)
  found, said = examined(file_of(scheme), expected=expected)
  assert (found.verdict, found.causes) == ("undetermined", ())
  assert "even in float32, the file's ops do not give the reference's y" in said


def test_a_float_file_that_only_rounds_differently_is_rounding(file_of, answers):
  found, said = examined(file_of("float32"), expected=np.nextafter(answers, np.float32(9)))
  assert found.verdict == "rounding" and 0 < found.tolerance < 1e-6
  assert "Explained by rounding" in said
  assert examined(file_of("float32"), expected=answers * 1.002)[0].verdict == "undetermined"


def test_a_quantised_reference_is_held_to_by_its_own_twin(file_of):
  found, said = examined(file_of("float32"), reference=file_of("int8"))
  assert found.verdict == "quantization" and "The loss is the reference's" in said
  assert examined(file_of("uint8_io"), reference=file_of("int8"))[0].verdict == "quantization"


def test_a_reference_may_have_rounded_constants_inside_a_loop(tmp_path):
  weights = np.float32(RANDOM.normal(0, 0.5, (8, 8)))

  def looped(x):
    return tf.while_loop(lambda i, h: i < 4, lambda i, h: (i + 1, tf.tanh(h @ weights)), (0, x))[1]

  saved = stock.saved(module_of(looped, tf.TensorSpec([1, 8]))(), tmp_path / "saved")
  for scheme in ("float32", "float16"):
    (tmp_path / f"{scheme}.tflite").write_bytes(converter_of(saved, scheme).convert())
  found, said = examined(tmp_path / "float32.tflite", reference=tmp_path / "float16.tflite")
  assert found.verdict == "quantization" and "The loss is the reference's" in said


def test_with_no_answers_a_small_loss_does_not_explain_a_failure(file_of):
  found, said = examined(file_of("int8"), is_too_lossy=True)
  assert found.verdict == "undetermined" and "nothing more can be told" in said


def test_advice_that_cannot_be_tried_promises_nothing(file_of):
  found, said = examined(file_of("int8"), reference=file_of("float32"), is_too_lossy=True)
  assert found.verdict == "quantization" and "come" in said and "it gave" not in said
  assert "With no source to convert, what that gains is not known." in said
  assert sum(row["share_of_loss"] or 0 for row in found.layers) > 0.5


def test_learnt_ranges_are_no_bad_calibration(tmp_path):
  file_of = files_of(
    tmp_path,
    layers.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_args(x, 0, 1)),
    FakeQuantized(16, 0, 24, name="hidden"),
    FakeQuantized(4, -32, 32, name="head"),
  )
  found, said = examined(file_of("int8"), reference=file_of("float32"))
  assert found.verdict == "quantization" and "The weights are the reference's" in said
  expected = bound(file_of("float32"))[1](SAMPLES)
  assert examined(file_of("int8"), expected=expected)[0].verdict == "quantization"


def test_a_file_with_variables_says_why_it_was_not_examined(tmp_path):
  module = module_of(lambda x: module.total.assign_add(x), tf.TensorSpec([1, 8]))()
  module.total = tf.Variable(tf.zeros([1, 8]))
  path = tmp_path / "m.tflite"
  path.write_bytes(converter_of(stock.saved(module, tmp_path / "saved"), "float32").convert())
  found, _ = examined(path, reference=path)
  assert found.verdict == "undetermined" and "keeps state in variables" in found.reason
  assert not found.unfinished


@pytest.mark.parametrize(("factor", "verdict"), [(1, "rounding"), (1.01, "fault")])
def test_a_runtime_that_shows_no_tensors_is_judged_by_its_answers(
  file_of, answers, factor, verdict
):
  case = case_of(file_of("float32"), SAMPLES, expected=answers)

  def calls_for(inputs):
    made = case.target.calls_for(inputs)
    program = copy.copy(made.program)
    program.opener = None
    return dataclasses.replace(made, program=program)

  for call in case.worst:
    call.outputs[0].actual[:] *= factor
  target = dataclasses.replace(case.target, calls_for=calls_for)
  assert diagnosis_of(dataclasses.replace(case, target=target)).verdict == verdict


def test_an_examination_that_runs_out_of_time_is_unfinished(file_of):
  assert diagnosis_of(case_of(file_of("int8"), SAMPLES), seconds=1e-9).unfinished


@pytest.mark.parametrize(
  ("op_type", "name", "layer"),
  [
    ("CONV_2D", "m/act/Relu;m/b/BiasAdd;m/c/Conv2D;m/b/Conv2D1", "m/b"),
    ("DEPTHWISE_CONV_2D", "m/bn/FusedBatchNormV3;m/dw/depthwise;m/c/Conv2D", "m/dw"),
    ("FULLY_CONNECTED", "m/act/Relu;m/dense/BiasAdd", "m/dense"),
    ("FULLY_CONNECTED", "Identity", "Identity"),
    ("FULLY_CONNECTED", "", "tensor 1"),
  ],
)
def test_a_layer_is_named_after_the_op_that_has_the_weights(op_type, name, layer):
  op = FileOp(0, op_type, inputs=(0,), outputs=(1,), arithmetic="float", weights=2)
  assert layer_names.layer_of(layer_names.main_part(op, name)) == layer


def test_a_validation_of_two_files_gives_each_verdict(file_of, tmp_path, capsys):
  np.save(tmp_path / "x.npy", SAMPLES)

  def validated(*files):
    data = ["--dataset", str(tmp_path / "x.npy"), "--artifacts_dir", str(tmp_path / "logs")]
    code = main.main(["validate", *map(str, files), *data, "--require", "cosine=-1", "--verbose"])
    return code, capsys.readouterr().out

  code, said = validated(file_of("float32"), file_of("int8"))
  assert code == 0 and "The weights are the reference's" in said and "net/hidden" in said
  _, said = validated(file_of("float32"), file_of("int8", factor=255))
  assert "Badly calibrated. The file expects 'x' in [0, 255]" in said
  code, said = validated(edited(file_of("float32"), tmp_path, with_other_weights), file_of("int8"))
  assert code == 1 and "A different model" in said and "net/middle" in said


def test_nothing_of_it_loads_tensorflow():
  modules = ["inquiries.sourceless", "quantization.reproducer"]
  imports = ", ".join(f"pyiree_tf_support.diagnosis.{module}" for module in modules)
  code = f"import sys, {imports}; sys.exit('tensorflow' in sys.modules)"
  subprocess.run([sys.executable, "-c", code], check=True)
