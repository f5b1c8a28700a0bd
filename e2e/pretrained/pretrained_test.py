"""ResNet18 and all-MiniLM-L6-v2 with their real weights, which are downloaded by name.

They take some minutes, so they run only with PYIREE_TF_SLOW=1, from the root of a checkout.
"""

import os
import pathlib
import sys

import numpy as np
import tensorflow as tf
from absl.testing import flagsaver

from pyiree_tf_support import module_utils, tf_test_utils
from pyiree_tf_support.support import flags

sys.path.append(str(pathlib.Path(__file__).resolve().parents[2]))
LINES = ["a cat sat on the mat", "a kitten is on the rug", "the stock market fell today"]
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}  # What float32 leaves after so many layers.
# Unless you name others. IREE's interpreter takes minutes for a call of this size.
BACKENDS = ["tf_xla", "iree_llvmcpu", "tflite"]


class PretrainedTest(tf_test_utils.TracedModuleTestCase):
  def _validate(self, model, samples, calibration=None, **options):
    folder = pathlib.Path(self.create_tempdir().full_path)
    model.export(str(folder / "saved"), verbose=False)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if calibration is not None:
      converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
    (folder / "model.tflite").write_bytes(converter.convert())
    backend = module_utils.PrebuiltBackend(folder / "model.tflite")
    module_utils.register_backend("shipped", backend, by_default=False)
    with flagsaver.flagsaver(target_backends=["shipped"]):
      report = self.validate_backends(samples, tf_test_utils.compile_tf_module(model), **options)
    self.assertEqual(report["shipped"].diagnosis.verdict, "quantization")

  if os.environ.get("PYIREE_TF_SLOW") == "1":

    def setUp(self):
      super().setUp()
      from benchmarks import pretrained

      self.models = pretrained
      if not flags.current_settings().target_backends:
        self.enter_context(flagsaver.flagsaver(target_backends=BACKENDS))

    def test_resnet18(self):
      def classify(module):
        classes = module.predict(self.models.photographs(2), **TOLERANCE).argmax(1)
        self.assertNotEqual(*classes)

      self.compare_backends(classify, tf_test_utils.compile_tf_module(self.models.resnet18))

    def test_resnet18_in_int8(self):
      photos = self.models.photographs(48)
      self._validate(self.models.resnet18(), photos[:16], photos[16:])

    def test_minilm(self):
      def embed(module):
        inputs = self.models.sentences(LINES)
        tokens = module.predict(inputs, **TOLERANCE) * inputs["attention_mask"][..., None]
        cat, kitten, market = (row / np.linalg.norm(row) for row in tokens.sum(1))
        self.assertGreater(cat @ kitten, cat @ market + 0.3)

      self.compare_backends(embed, tf_test_utils.compile_tf_module(self.models.minilm))

    def test_minilm_with_dynamic_range(self):
      self._validate(self.models.minilm(), self.models.sentences(LINES), require={"cosine": 0.98})

    def test_a_fault_in_one_layer_of_minilm_is_named(self):
      from benchmarks import seeded_faults

      fault = seeded_faults.scaled("minilm/layer-3-output-dense/BiasAdd", 1.01)
      backend = seeded_faults.faulty(module_utils.LiteRtBackend(), fault)
      module_utils.register_backend("miscompiles", backend, by_default=False)
      inputs, modules = (
        self.models.sentences(LINES),
        tf_test_utils.compile_tf_module(self.models.minilm),
      )
      with (
        flagsaver.flagsaver(target_backends=["miscompiles"]),
        self.assertRaises(AssertionError) as raised,
      ):
        self.compare_backends(lambda module: module.predict(inputs), modules)
      found = raised.exception.report["miscompiles"].diagnosis
      self.assertEqual((found.verdict, found.layer), ("fault", "Dense 'layer-3-output-dense'"))


if __name__ == "__main__":
  tf.test.main()
