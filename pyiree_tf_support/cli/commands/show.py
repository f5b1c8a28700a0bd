"""`pyiree-tf show`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import saved_traces
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.values import dtypes, structure

_MAX_LISTED = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("trace", type=Path, help="The folder of a saved trace, or a bundle.")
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
    "failure": call.failure and call.failure.to_dict(),
  }


def _leaf_fields(path: str, leaf: Any, full: bool) -> dict[str, Any]:
  if leaf is None:
    return {"path": path, "dtype": None, "shape": None, "values": None}
  array = structure.as_array(leaf)
  values = (
    [_plain(x) for x in array.ravel().tolist()] if full or array.size <= _MAX_LISTED else None
  )
  dtype = dtypes.dtype_name(array.dtype)
  return {"path": path, "dtype": dtype, "shape": list(array.shape), "values": values}


def _plain(item: Any) -> Any:
  """JSON has no NaN, infinity, complex numbers or bytes, so those become text."""
  if isinstance(item, bytes):
    return item.decode(errors="backslashreplace")
  exact = isinstance(item, int) or isinstance(item, float) and np.isfinite(item)
  return item if exact else str(item)
