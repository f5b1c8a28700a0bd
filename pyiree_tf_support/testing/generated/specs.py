"""Descriptions of generated tests, and builders that cross shapes, dtypes, inputs and options."""

import dataclasses
import itertools
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.values import structure, text
from pyiree_tf_support.values.generators import InputGeneratorType, uniform

DEFAULT_INPUT_GENERATOR = uniform


@dataclasses.dataclass(eq=False)
class UnitTestSpec:
  """What to pass to `tf_function_unit_test` for one test.

  Attributes:
    unit_test_name: Reduced to what a method's name can hold.
    kwargs: Options for the function under test. They are constants, not inputs.
  """

  unit_test_name: str
  input_signature: Sequence[Any]
  input_generator: InputGeneratorType | None = None
  input_args: Sequence[Any] | None = None
  kwargs: dict[str, Any] | None = None

  def __post_init__(self) -> None:
    self.unit_test_name = text.remove_special_characters(self.unit_test_name)
    self.kwargs = dict(self.kwargs or {})

  def with_name(self, new_name: str) -> "UnitTestSpec":
    return dataclasses.replace(self, unit_test_name=new_name)

  def __str__(self) -> str:
    return self.unit_test_name


def unit_test_specs_from_signatures(
  signature_shapes: Sequence[Sequence[Sequence[int]]],
  signature_dtypes: Sequence[tf.DType] = (tf.float32,),
  input_generators: Sequence[InputGeneratorType] | Mapping[str, InputGeneratorType] = (uniform,),
  kwargs_to_values: Mapping[str, Sequence[Any]] | None = None,
) -> list[UnitTestSpec]:
  """Returns a spec for each combination, named like `2x3_3__f32__uniform__axis_0`.

  Args:
    signature_shapes: For each signature, the shape of each argument: `[[[2, 3], [3]]]`.
    signature_dtypes: The dtypes to try. All arguments of a signature get the same one.
    input_generators: A list of generators, or a dict that names them.
    kwargs_to_values: The values to try for each option.
  """
  combinations = itertools.product(
    [(_shapes_name(s), s) for s in _choices(signature_shapes, "signature_shapes")],
    [(_dtype_name(d), d) for d in _choices(signature_dtypes, "signature_dtypes")],
    _named_generators(input_generators),
    _named_kwargs(kwargs_to_values),
  )
  specs = []
  for combination in combinations:
    names, (shapes, dtype, generator, kwargs) = zip(*combination, strict=True)
    signature = [tf.TensorSpec(shape, dtype) for shape in shapes]
    specs.append(UnitTestSpec(_joined(names), signature, generator, kwargs=kwargs))
  return _with_distinct_names(specs)


def unit_test_specs_from_args(
  names_to_input_args: Mapping[str, Sequence[Any]],
  kwargs_to_values: Mapping[str, Sequence[Any]] | None = None,
) -> list[UnitTestSpec]:
  """Returns a spec for each named list of arguments, with each combination of options."""
  if not isinstance(names_to_input_args, Mapping) or not names_to_input_args:
    raise TypeError(
      "names_to_input_args must be a dict with an entry for each list of arguments, such as "
      f"{{'zeros': [np.zeros(3)]}}, not {names_to_input_args!r:.80}."
    )
  specs = []
  for name, args in names_to_input_args.items():
    signature = structure.map_leaves(args, _spec_of)
    for options, kwargs in _named_kwargs(kwargs_to_values):
      specs.append(UnitTestSpec(_joined([name, options]), signature, None, args, kwargs))
  return _with_distinct_names(specs)


def _spec_of(value: Any) -> tf.TensorSpec:
  tensor = tf.convert_to_tensor(value)
  return tf.TensorSpec(tensor.shape, tensor.dtype)


def _is_list(value: Any) -> bool:
  return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _choices(values: Any, what: str) -> Sequence[Any]:
  if not _is_list(values):
    raise TypeError(f"{what} must list the values to try, not be {values!r:.80}. Put it in a list.")
  if not values:
    raise ValueError(f"{what} is empty, so no test would be generated. Give it a value.")
  return values


def _shapes_name(shapes: Any) -> str:
  if not _is_list(shapes) or not all(
    _is_list(shape) and all(isinstance(size, numbers.Integral) for size in shape)
    for shape in shapes
  ):
    raise TypeError(
      f"signature_shapes holds {shapes!r:.80}, which is no list of shapes. One signature with one "
      "2 by 3 argument is [[[2, 3]]]. For unknown dimensions, use make_dims_dynamic afterwards."
    )
  return "_".join("x".join(map(str, shape)) for shape in shapes)


def _dtype_name(dtype: Any) -> str:
  if not isinstance(dtype, tf.DType):
    raise TypeError(f"signature_dtypes holds {dtype!r:.80}. Use a tf.DType, such as tf.float32.")
  return re.sub(r"(?<=[a-z])[a-z]+(?=\d)", "", dtype.name)


def _named_generators(generators: Any) -> Sequence[tuple[str, InputGeneratorType]]:
  if isinstance(generators, Mapping):
    return _choices(list(generators.items()), "input_generators")
  named = [(getattr(g, "__name__", ""), g) for g in _choices(generators, "input_generators")]
  if any(name in ("", "<lambda>") for name, _ in named):
    raise TypeError(
      "A lambda or a partial in input_generators has no name to give its tests. Pass a dict from "
      "names to generators."
    )
  return named


def _named_kwargs(kwargs_to_values: Mapping[str, Any] | None) -> list[tuple[str, dict[str, Any]]]:
  options = [
    [(key, value) for value in _choices(values, f"kwargs_to_values[{key!r}]")]
    for key, values in (kwargs_to_values or {}).items()
  ]
  return [
    (_joined(f"{key}_{_value_name(value)}" for key, value in chosen), dict(chosen))
    for chosen in itertools.product(*options)
  ]


def _value_name(value: Any) -> str:
  """An object's address would give its test another name in each run."""
  return getattr(value, "__name__", None) or re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _joined(names: Iterable[str]) -> str:
  return "__".join(filter(None, names))


def _with_distinct_names(specs: Sequence[UnitTestSpec]) -> list[UnitTestSpec]:
  """Values that read alike, such as `[1, 2]` and `1.2`, must not take each other's place."""
  distinct: dict[str, UnitTestSpec] = {}
  for spec in specs:
    names = itertools.chain([str(spec)], (f"{spec}__{number}" for number in itertools.count(2)))
    name = next(name for name in names if name not in distinct)
    distinct[name] = spec.with_name(name)
  return list(distinct.values())
