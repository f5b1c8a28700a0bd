"""A small CNN, shipped in each usual form by the stock tools, is validated on held-out digits."""

import pathlib
import subprocess
import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf
from absl.testing import flagsaver, parameterized
from ai_edge_litert.interpreter import Interpreter
from iree import compiler, runtime
from sklearn.datasets import load_digits

from pyiree_tf_support import module_utils, tf_test_utils

DIGITS = load_digits()
IMAGES = (DIGITS.images[..., None] / 16).astype(np.float32)
TRAINING, HELD_OUT = slice(0, 1500), slice(1500, None)
QUANTISED = ("float16", "dynamic_range", "int8", "uint8")


def to_tflite(saved_model, kind):
  converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
  if kind in QUANTISED:
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
  if kind == "float16":
    converter.target_spec.supported_types = [tf.float16]
  if kind.endswith("int8"):
    converter.representative_dataset = lambda: ([image[None]] for image in IMAGES[:100])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
  return converter.convert()


def to_vmfb(model, folder):
  """IREE's importer needs a fixed batch size."""
  model.export(folder / "fixed", input_signature=[tf.TensorSpec([4, 8, 8, 1])], verbose=False)
  importer = [sys.executable, "-m", "iree.tools.tf.scripts.iree_import_tf", folder / "fixed"]
  options = ["--tf-import-type=savedmodel_v1", "--tf-savedmodel-exported-names=serving_default"]
  subprocess.run([*importer, *options, "-o", folder / "cnn.mlir"], check=True, capture_output=True)
  return compiler.compile_file(str(folder / "cnn.mlir"), target_backends=["llvm-cpu"])


def on_the_bare_runtime(path, images):
  if path.suffix == ".vmfb":
    module = runtime.load_vm_flatbuffer(path.read_bytes(), driver="local-sync")
    batches = np.resize(images, (-(-len(images) // 4), 4, 8, 8, 1))
    return np.concatenate([module.serving_default(x).to_host() for x in batches])[: len(images)]
  interpreter, results = Interpreter(model_path=str(path)), []
  interpreter.allocate_tensors()
  (takes,), (returns,) = interpreter.get_input_details(), interpreter.get_output_details()
  for image in images:
    scale, zero = takes["quantization"]
    image = np.round(image / scale) + zero if scale else image
    interpreter.set_tensor(takes["index"], image[None].astype(takes["dtype"]))
    interpreter.invoke()
    scale, zero = returns["quantization"]
    result = interpreter.get_tensor(returns["index"])[0].astype(np.float32)
    results.append((result - zero) * scale if scale else result)
  return np.array(results)


class ValidationTest(tf_test_utils.TracedModuleTestCase, parameterized.TestCase):
  @classmethod
  def setUpClass(cls):
    super().setUpClass()
    cls.folder = folder = pathlib.Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
    tf_test_utils.set_random_seed()
    layers = [keras.Input([8, 8, 1]), keras.layers.Conv2D(16, 3, activation="relu")]
    layers += [keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")]
    model = cls.model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    for epochs, name in ((4, "older"), (1, "saved")):
      model.fit(IMAGES[TRAINING], DIGITS.target[TRAINING], epochs=epochs, verbose=0)
      model.export(folder / name, verbose=False)
    for kind in ("float32", *QUANTISED):
      (folder / f"{kind}.tflite").write_bytes(to_tflite(folder / "saved", kind))
    (folder / "older.tflite").write_bytes(to_tflite(folder / "older", "float32"))
    (folder / "cnn.vmfb").write_bytes(to_vmfb(model, folder))
    cls._modules = tf_test_utils.compile_tf_module(model)

  def validate(self, name, **options):
    backend = module_utils.PrebuiltBackend(self.folder / name)
    module_utils.register_backend("shipped", backend, by_default=False)
    with flagsaver.flagsaver(target_backends=["shipped"]):
      return self.validate_backends(IMAGES[HELD_OUT], labels=DIGITS.target[HELD_OUT], **options)

  @parameterized.parameters("cnn.vmfb", "float32.tflite", *(f"{k}.tflite" for k in QUANTISED))
  def test_metrics_are_those_of_a_hand_written_loop(self, name):
    is_quantised = name.removesuffix(".tflite") in QUANTISED
    report = self.validate(name, require={"top1_agreement": 0.98} if is_quantised else None)
    metrics, labels = report["shipped"].metrics["output"], DIGITS.target[HELD_OUT]
    expected = self.model(IMAGES[HELD_OUT]).numpy().astype(np.float64)
    actual = on_the_bare_runtime(self.folder / name, IMAGES[HELD_OUT]).astype(np.float64)
    self.assertEqual(metrics["samples"], len(labels))
    self.assertEqual(metrics["top1_agreement"], np.mean(actual.argmax(1) == expected.argmax(1)))
    self.assertEqual(metrics["accuracy"], np.mean(actual.argmax(1) == labels))
    self.assertEqual(metrics["reference_accuracy"], np.mean(expected.argmax(1) == labels))
    self.assertGreater(metrics["reference_accuracy"], 0.85)
    self.assertAllClose(metrics["max_error"], np.abs(actual - expected).max(), atol=2e-6)
    snr = 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))
    self.assertAllClose(min(metrics["snr_db"], 100), min(snr, 100), atol=0.05)

  def test_a_file_that_is_one_epoch_old_fails_even_if_it_meets_the_requirement(self):
    with self.assertRaisesRegex(AssertionError, "not what the source compiles to") as raised:
      self.validate("older.tflite", require={"top1_agreement": 0.8})
    self.assertEqual(raised.exception.report["shipped"].diagnosis.verdict, "different_model")

  def test_a_sound_quantised_file_needs_no_requirement(self):
    self.assertEqual(self.validate("int8.tflite")["shipped"].diagnosis.verdict, "quantization")


if __name__ == "__main__":
  tf.test.main()
