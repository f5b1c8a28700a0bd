"""Random programs are valid, varied and repeatable."""

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.hunting.generator import random_program
from pyiree_tf_support.hunting.ops import OPS
from pyiree_tf_support.hunting.program import joined


@pytest.fixture(scope="module")
def programs():
  return [random_program(seed) for seed in range(150)]


def loaded(program):
  names = {"np": np, "tf": tf}
  exec(program.class_text(), names)
  return names["Program"](), names["INPUTS"]


def test_a_seed_gives_one_program_whatever_came_before(programs):
  np.random.seed(1)
  assert random_program(7).class_text() == programs[7].class_text()
  assert len({program.class_text() for program in programs}) == len(programs)


def test_they_use_each_op_and_over_100_op_types(programs):
  assert {line.op for program in programs for line in program.lines} >= set(OPS) - {"conv3d"}
  modules = [loaded(program)[0] for program in programs]
  graphs = [module.f.get_concrete_function().graph for module in modules]
  types = {op.type for graph in graphs for op in graph.get_operations()}
  assert len(types) > 100 and {"StatelessWhile", "AssignAddVariableOp"} <= types


def test_they_vary_in_rank_dtype_and_form(programs):
  values = [value for program in programs for value in program.values.values()]
  assert {value.ndim for value in values} == set(range(6))
  assert {"float16", "float64", "int8", "int64", "uint8", "bool"} <= {v.dtype.name for v in values}
  assert all(len(program.lines) >= 14 for program in programs)
  assert any(p.open_batch for p in programs) and any(p.outputs[1:] for p in programs)


def test_values_are_ordinary_unless_edge_values_are_asked_for(programs):
  def is_finite(program):
    return all(np.isfinite(value).all() for value in program.values.values())

  assert all(map(is_finite, programs))
  assert not all(is_finite(random_program(seed, edge_values=True)) for seed in range(5))


@pytest.mark.parametrize("seed", range(3))
def test_the_written_program_gives_the_recorded_values(programs, seed):
  module, inputs = loaded(program := programs[seed])
  for name, result in zip(program.outputs, module.f(*inputs), strict=True):
    np.testing.assert_allclose(result, program.values[name], rtol=1e-2, atol=1e-2)


def test_joining_programs_renames_no_function(programs):
  functions = [line.function for program in programs for line in program.lines]
  assert any("tf.compat.v1." in name for name in functions)
  assert [line.function for line in joined(programs).lines] == functions
