"""Real divergences of the supported toolchain, and what a diagnosis must say of each."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.diagnosis_harness import compare, module_of
from pyiree_tf_support.reports.outcome import Outcome

_DEMOTION = {"iree_compiler_flags": ("--iree-input-demote-f64-to-f32=true",)}


@dataclasses.dataclass(frozen=True)
class Divergence:
  """`source` is a module's class, or a function of `arguments`. `settings` are flags."""

  kind: str
  backend: str
  source: Callable[..., Any]
  arguments: tuple[np.ndarray, ...]
  op_type: str | None
  status: str = "mismatch"
  verdict: str = "fault"
  settings: dict[str, Any] = dataclasses.field(default_factory=dict)

  def __str__(self) -> str:
    return f"{self.kind} on {self.backend}"

  def run(self, **settings: Any) -> Outcome:
    module = (
      self.source if isinstance(self.source, type) else module_of(self.source, *self.arguments)
    )
    return compare(
      module, lambda m: m.f(*self.arguments), self.backend, **self.settings, **settings
    )

  def is_explained_by(self, outcome: Outcome) -> bool:
    found = outcome.diagnosis
    return (
      found is not None
      and (outcome.status, found.verdict, found.op_type)
      == (self.status, self.verdict, self.op_type)
      and (found.reproducer is None) == (self.verdict == "rounding")
    )


class _CountsInALoop(tf.Module):
  def __init__(self) -> None:
    self.count = tf.Variable(0.0)

  @tf.function(input_signature=[])
  def f(self) -> tf.Tensor:
    for _ in tf.range(3):
      self.count.assign_add(1.0)
    return self.count.read_value()


def _grow_by_four(start: tf.Tensor) -> tf.Tensor:
  x = start = tf.cast(start, tf.float64)
  steps = tf.constant(0)
  while x < start + 4:
    x, steps = x + 0.25, steps + 1
  return steps


def _floats(*values: float) -> np.ndarray:
  return np.array(values, np.float32)


def divergences() -> list[Divergence]:
  generator = np.random.default_rng(0)
  normals = tuple(generator.standard_normal(s, np.float32) for s in ((32, 4096), (4096, 32)))
  uniforms = np.random.default_rng(3).random(10**6, np.float32)
  halves = np.ones((1, 5000), np.float16), np.ones((5000, 1), np.float16)
  empty = np.ones((2, 0), np.float32), np.ones((0, 2), np.float32)
  out_of_range = _floats(5, 6, 7, 8), np.array([1, 2**31 - 1], np.int32)
  powers, with_nan = (_floats(-2, -2, 0), _floats(3, 2, 0)), (_floats(1, np.nan, 6, 2),)
  cpu, row = "iree_llvmcpu", Divergence
  return [
    row("stale state", cpu, _CountsInALoop, (), None),
    row("stale state", "iree_vmvx", _CountsInALoop, (), None),
    row(
      "wrong value", "iree_vmvx", lambda x: tf.cast(x, tf.int32), (_floats(0.6, 1.5, 2.7),), "Cast"
    ),
    row("NaN from finite input", cpu, lambda x, y: tf.pow(x, y), powers, "Pow"),
    row("NaN lost", "tf_xla", lambda x: tf.reduce_max(x), with_nan, "Max"),
    row("NaN lost", "tflite", lambda x: tf.reduce_max(x), with_nan, "Max"),
    row("delegate only", "tflite", lambda x: tf.exp(x), (_floats(0, np.nan),), "Exp"),
    row("narrow accumulator", cpu, lambda x, y: x @ y, halves, "MatMul"),
    row(
      "silent demotion",
      cpu,
      lambda x: tf.cast(x, tf.float64) / 3,
      (_floats(1, 2),),
      "Cast",
      settings=_DEMOTION,
    ),
    row("runtime crash", cpu, lambda x, i: tf.gather(x * 2, i), out_of_range, "GatherV2", "crash"),
    row("compiler crash", cpu, lambda x, y: x @ y + 1, empty, "MatMul", "crash"),
    row(
      "hang",
      cpu,
      _grow_by_four,
      (np.array(2**24, np.float32),),
      "StatelessWhile",
      "timeout",
      settings=_DEMOTION | {"run_timeout": 1},
    ),
    row("rounding in a matmul", cpu, lambda x, y: x @ y, normals, None, verdict="rounding"),
    row(
      "rounding in a sum", cpu, lambda x: tf.reduce_sum(x), (uniforms,), None, verdict="rounding"
    ),
  ]
