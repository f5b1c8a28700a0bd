"""`pyiree-tf show`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import saved_traces
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.values import dtypes, structure

_MAX_LISTED = 1000  # Elements of one array. numpy's own printing cuts an array short above this.


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "trace", type=Path, metavar="TRACE", help="The folder of a saved trace, or a bundle."
  )
  parser.add_argument(
    "--full", action="store_true", help=f"Print arrays of over {_MAX_LISTED} elements in full."
  )


def run(arguments: argparse.Namespace, console: Console) -> bool:
  trace = saved_traces.load(arguments.trace)
  if not arguments.json:
    console.result(trace._format(summarize=not arguments.full), {})
    return True
  fields = {
    "module": trace.module_name,
    "backend": trace.backend_id,
    "function": trace.function_name,
    "calls": [_call_fields(call, arguments.full) for call in trace],
  }
  console.result("", fields)
  return True


def _call_fields(call: ModuleCall, full: bool) -> dict[str, Any]:
  inputs = [*structure.walk(call.inputs, "input"), *structure.walk(call.kwargs, "kwargs")]
  outputs = structure.walk(call.result, "output") if call.outputs else ()
  return {
    "method": call.method,
    "inputs": [_leaf_fields(path, leaf, full) for path, leaf in inputs],
    "outputs": [_leaf_fields(path, leaf, full) for path, leaf in outputs],
    "rtol": call.rtol,
    "atol": call.atol,
    "seconds": call.seconds,
    "failure": call.failure.to_dict() if call.failure else None,
  }


def _leaf_fields(path: str, leaf: Any, full: bool) -> dict[str, Any]:
  if leaf is None:
    return {"path": path, "dtype": None, "shape": None, "values": None}
  array = structure.as_array(leaf)
  values = None
  if full or array.size <= _MAX_LISTED:
    values = [_for_json(element) for element in array.ravel().tolist()]
  dtype = dtypes.dtype_name(array.dtype)
  return {"path": path, "dtype": dtype, "shape": list(array.shape), "values": values}


def _for_json(element: object) -> int | float | str:
  """Returns an element as JSON can hold it. NaN, infinity, complex numbers and bytes are text."""
  if isinstance(element, bytes):
    return element.decode(errors="backslashreplace")
  if isinstance(element, int):
    return element
  if isinstance(element, float) and np.isfinite(element):
    return element
  return str(element)
