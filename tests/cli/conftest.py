import dataclasses
import json

import pytest

from pyiree_tf_support.cli.main import main
from pyiree_tf_support.engine import run_log

MODELS = """
import tensorflow as tf

print("loading the models")
VECTOR = tf.TensorSpec([None])


class Power(tf.Module):
  @tf.function(input_signature=[VECTOR, VECTOR])
  def power(self, base, exponent):
    return tf.pow(base, exponent) * 2


class Difference(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([3])])
  def subtract(self, x, bias):
    return {"z": x - bias, "a": tf.reduce_max(x)}


class Counter(tf.Module):
  def __init__(self):
    self.count = tf.Variable(1)

  @tf.function(input_signature=[])
  def bump(self):
    self.count.assign_add(1)

  @tf.function(input_signature=[])
  def halves(self):
    return tf.cast(self.count, tf.float32) / 2

  @tf.function
  def ramp(self, start):
    return tf.range(self.count) + start


class Lookup(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([8], tf.int32)])
  def look_up(self, ids):
    return tf.gather([5.0, 6.0, 7.0], ids)


class Unsigned(tf.Module):
  @tf.function
  def __call__(self, x):
    return x * 2


class Eigenvalues(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([2, 2])])
  def solve(self, x):
    return tf.linalg.eigvalsh(x)


def exits():
  raise SystemExit(0)
"""


@dataclasses.dataclass
class Ran:
  code: int
  out: str
  err: str

  @property
  def json(self):
    return json.loads(self.out)

  @property
  def statuses(self):
    return {name: outcome["status"] for name, outcome in self.json["outcomes"].items()}

  @property
  def corrected(self):
    """The corrected command that ends an error of use, or None."""
    last = self.err.splitlines()[-1] if self.err else ""
    return last.removeprefix("Try: ") if last.startswith("Try: pyiree-tf") else None

  def refused(self, *phrases):
    """Checks for bad use, told in one line that has each phrase, and any corrected command."""
    lines = [line for line in self.err.splitlines() if line != "loading the models"]
    if self.corrected:
      lines.pop()
    assert (self.code, self.out, len(lines)) == (2, "", 1), self
    assert [phrase for phrase in phrases if phrase not in lines[0]] == [], lines[0]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
  """Runs the command in this process, in an empty folder that has `models.py`."""
  folder = tmp_path / "my work"
  folder.mkdir()
  (folder / "models.py").write_text(MODELS)
  monkeypatch.chdir(folder)
  monkeypatch.syspath_prepend(folder)

  def run(*words):
    run_log.current().close()  # Or the command would print the summary of other tests' comparisons.
    capsys.readouterr()
    code = main([str(word) for word in words])
    return Ran(code, *capsys.readouterr())

  return run
