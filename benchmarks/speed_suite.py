"""End-to-end test files in the part of the interface that both libraries run and pass."""

import pathlib

# Each topic is a module with a weight `w` of shape [8, 8], and one method for each expression.
TOPICS = {
  "arithmetic": ["x + y * x", "x - y / 3", "tf.maximum(x, y)"],
  "broadcasting": ["x + y[:1]", "x * y[:, :1]", "x - y[0, 0]"],
  "matmul": ["x @ y", "tf.matmul(x, y, transpose_b=True)", "x @ self.w"],
  "einsum": ["tf.einsum('ij,jk->ki', x, y)", "tf.einsum('ij,kj->ik', x, self.w)"],
  "concat": ["tf.concat([x, y], 0)", "tf.concat([x, y], 1)", "tf.stack([x, y])"],
  "slicing": ["x[2:5] + y[:3]", "tf.reverse(x, [1]) + y", "tf.pad(x + y, [[1, 2], [0, 1]])"],
  "gather": ["tf.gather(x + y, [3, 1, 1])", "tf.gather(x * y, [7, 0], axis=1)"],
  "reductions": ["tf.reduce_sum(x * y, 0)", "tf.reduce_max(x + y, 1)", "tf.reduce_mean(x - y)"],
  "activations": ["tf.nn.relu(x + y)", "tf.tanh(x * y)", "tf.sigmoid(x - y)"],
  "softmax": ["tf.nn.softmax(x + y)", "tf.nn.log_softmax(x * y)"],
  "exponentials": ["tf.exp(x + y)", "tf.math.log(x * y + 2)", "tf.sqrt(x * x + y * y)"],
  "select": ["tf.where(x > y, x, y * 2)", "tf.clip_by_value(x + y, -0.5, 0.5)"],
  "layout": ["tf.transpose(x) + y", "tf.reshape(x + y, [4, 16])", "tf.tile(x - y, [2, 1])"],
  "convolution": [
    "tf.nn.conv2d((x + y)[None, ..., None], self.w[:3, :3, None, None], 1, 'SAME')",
    "tf.nn.conv2d((x - y)[None, ..., None], self.w[:2, :2, None, None], 2, 'VALID')",
  ],
  "depthwise": [
    "tf.nn.depthwise_conv2d(tf.stack([x, y], -1)[None], "
    "tf.reshape(self.w[0], [2, 2, 2, 1]), [1] * 4, 'SAME')"
  ],
  "pooling": [
    "tf.nn.max_pool2d((x + y)[None, ..., None], 2, 2, 'VALID')",
    "tf.nn.avg_pool2d((x * y)[None, ..., None], 2, 2, 'VALID')",
  ],
  "batch_norm": ["tf.nn.batch_normalization(x, y[0], y[1] + 2, self.w[0], self.w[1], 1e-3)"],
  "mlp": ["tf.nn.relu(x @ self.w + y) @ self.w", "tf.nn.softmax(tf.tanh(x @ self.w) @ y)"],
  "control_flow": ["tf.cond(x[0, 0] > 0, lambda: x + y, lambda: x - y)"],
  "state": ["self.w.assign_add(x * y) + 0", "self.w * x + y"],
}

_HEAD = """import tensorflow as tf
from absl import app
from {library} import tf_test_utils, tf_utils

class {name}(tf.Module):
  def __init__(self):
    super().__init__()
"""
_METHOD = """
  @tf.function(input_signature=[tf.TensorSpec([8, 8])] * 2)
  def f{number}(self, x, y):
    return {expression}
"""
_CASE = """
class Test(tf_test_utils.TracedModuleTestCase):
  def __init__(self, *args, **kwargs):
    super().__init__(*args, **kwargs)
    self._modules = tf_test_utils.compile_tf_module({name})
"""
_TEST = """
  def test_{method}(self):
    def {method}(module):
      module.{method}({arguments})
    self.compare_backends({method}, self._modules)
"""
_TAIL = """
if __name__ == "__main__":
  app.run(lambda _: tf.test.main())
"""
_MOBILENET = """\
    images = tf.keras.Input([224, 224, 3], 1)  # The predecessor fails on an unknown batch size.
    self.model = tf.keras.applications.MobileNetV2(input_tensor=images, weights=None)

  @tf.function(input_signature=[tf.TensorSpec([1, 224, 224, 3])])
  def predict(self, images):
    return self.model(images, training=False)
"""


def write_topics(folder: pathlib.Path, library: str) -> list[pathlib.Path]:
  paths = []
  for topic, expressions in TOPICS.items():
    name, two = topic.title(), "tf_utils.uniform([8, 8]), tf_utils.uniform([8, 8])"
    body = "    self.w = tf.Variable(tf_utils.uniform([8, 8]))\n"
    body += "".join(_METHOD.format(number=n, expression=e) for n, e in enumerate(expressions))
    tests = [_TEST.format(method=f"f{n}", arguments=two) for n in range(len(expressions))]
    paths.append(_write(folder / f"{topic}_test.py", library, name, body, tests))
  return paths


def write_mobilenet(folder: pathlib.Path, library: str) -> pathlib.Path:
  test = _TEST.format(method="predict", arguments="tf_utils.uniform([1, 224, 224, 3])")
  return _write(folder / "mobilenet_test.py", library, "MobileNet", _MOBILENET, [test])


def _write(path, library, name, body, tests):
  path.parent.mkdir(parents=True, exist_ok=True)
  head, case = _HEAD.format(library=library, name=name), _CASE.format(name=name)
  path.write_text(head + body + case + "".join(tests) + _TAIL)
  return path
