"""`--python`: files run in another Python, which has only numpy and the runtime."""

import contextlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils
from pyiree_tf_support.backends.litert_runtimes.release_install import RuntimeRelease
from pyiree_tf_support.backends.workers.worker import Workers
from pyiree_tf_support.file_test_utils import PrebuiltBackend, validate
from pyiree_tf_support.support.run import RUN
from tests import harness, other_machines, shipped_forms, small_files, stock_tools
from tests.backends.workers_test import wait_until
from tests.other_machines import OLD_PYTHON, SshHost, python_with_only
from tests.small_files import X, classify

OLD = "tflite-runtime==2.14.0"
AWKWARD = 'it\'s "a" $(touch made)\n`b`; é *'
VENDOR = """
import os
from acme_parts import kernels
from pyiree_tf_support import module_utils

class Npu(module_utils.Runtime):
  def load(self, path):
    return kernels.load(path)

  def call(self, loaded, function, inputs):
    return loaded.get_signature_runner(function)(**inputs)

  def version(self):
    return "npu of " + os.environ.get("USER", "nobody")

  def unavailable_reason(self):
    return None if "SSH_CONNECTION" in os.environ else "there is no NPU"
"""
KERNELS = """
def load(path):
  from tflite_runtime.interpreter import Interpreter
  return Interpreter(model_path=path)
"""
# The far Python runs this as it starts. Its matrix products then come out at half their size.
WRONG_KERNELS = """
from ai_edge_litert.interpreter import Interpreter, SignatureRunner

real_call, real_get = SignatureRunner.__call__, Interpreter.get_tensor

def get_tensor(interpreter, index, subgraph=0):
  ops = [op for op in interpreter._get_ops_details() if op["op_name"] == "FULLY_CONNECTED"]
  array = real_get(interpreter, index, subgraph)
  return array // 2 if any(index in op["outputs"] for op in ops) else array

def call(runner, **inputs):
  real_call(runner, **inputs)
  outputs = runner.get_output_details()
  return {name: get_tensor(runner._interpreter, outputs[name]["index"]) for name in outputs}

SignatureRunner.__call__, Interpreter.get_tensor = call, get_tensor
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
  with contextlib.closing(SshHost(tmp_path_factory.mktemp("board"))) as host:
    yield host


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
  return python_with_only(tmp_path_factory.mktemp("bare"))


@pytest.fixture(autouse=True)
def samples(cli):
  np.save("x.npy", X)
  np.save("y.npy", classify(X))
  yield
  RUN.part(Workers).close()


def test_a_file_is_validated_and_examined_through_ssh(cli, small, board, bare):
  shutil.copy(small / "int8.tflite", f"{AWKWARD}.tflite")
  python = shlex.join([*board.ssh, *bare])
  files = [small / "float.tflite", f"{AWKWARD}.tflite"]
  ran = cli(
    "validate",
    *files,
    "--dataset=x.npy",
    "--python",
    python,
    "--write_test=far_test.py",
    "--verbose",
  )
  assert ran.code == 0, ran
  assert "every op is right" in ran.out and "ai-edge-litert" in ran.out
  written = Path("far_test.py").read_text()
  assert written.count(f"python={python!r}") == 1  # The reference stays here.
  assert board.sessions()
  RUN.part(Workers).close()
  wait_until(lambda: not board.leftovers() and not board.sessions())


def test_python_3_9_with_numpy_1_and_tflite_runtime_will_do(cli, small, board):
  python = shlex.join([*board.ssh, str(OLD_PYTHON)])
  Path("model.cc").write_text(shipped_forms.as_xxd((small / "float.tflite").read_bytes()))
  ran = cli("validate", "model.cc", "--dataset=x.npy", "--python", python, "--verbose")
  assert ran.code == 0, ran
  assert "tflite-runtime 2.14.0" in ran.out and f"host {platform.node()}" in ran.out


def test_the_examination_has_the_packages_of_the_commands_python(cli, small, board):
  files = [small / "float.tflite", small / "int8.tflite"]
  ran = cli("validate", *files, "--dataset=x.npy", "--python", OLD_PYTHON, "--verbose")
  assert ran.code == 0 and "every op is right" in ran.out, ran


def test_a_cut_is_an_error_that_keeps_the_results_so_far(cli, small, board, bare):
  calls = []

  def reference(x):
    calls.append(x)
    if len(calls) == 20:
      board.cut()
    return classify(x)

  far = PrebuiltBackend(small / "float.tflite", python=[*board.ssh, *bare])
  files = {"far": far, "near": small / "float.tflite"}
  report = validate(files, X, expected=reference, batch_size=2)
  assert harness.statuses(report) == {"far": "error", "near": "match"} and not report
  assert "the connection to the worker was cut: " in report["far"].summary
  assert report["far"].diagnosis is None
  assert 0 < report["far"].metrics["output"]["samples"] < len(X)
  assert "100.0%" in next(line for line in str(report).splitlines() if "far " in line)
  RUN.part(Workers).close()
  wait_until(lambda: not board.leftovers())
  assert validate({"far": far}, X, expected=classify)


def test_the_ops_are_examined_on_the_far_kernels(tmp_path):
  (tmp_path / "sitecustomize.py").write_text(WRONG_KERNELS)
  python = ["env", f"PYTHONPATH={tmp_path}", sys.executable]
  model = harness.module_of(lambda x: x @ small_files.WEIGHTS, small_files.ROW)()
  file = stock_tools.tflite(model, tmp_path / "int8.tflite", X, "int8")
  assert harness.validate(lambda: model, X, harness.shipped(file))
  report = harness.validate(lambda: model, X, harness.shipped(file, python=python))
  assert report["shipped"].diagnosis.verdict == "fault" and "FULLY_CONNECTED" in str(report)
  (case,) = Path(report.artifacts_dir).rglob("reproducer/case.json")
  assert "on the other machine" in str(report) and str(tmp_path) not in case.read_text()
  assert subprocess.run([*python, "check.py"], cwd=case.parent).returncode == 1


def test_a_vmfb_gets_its_parameters(cli, bare):
  file = shipped_forms.dense_vmfb(Path("dense.vmfb"), w='"model"::"w"')
  shipped_forms.archive(Path("it's here.irpa"), w=shipped_forms.WEIGHTS)
  shipped_forms.archive(Path("short.irpa"), w=shipped_forms.WEIGHTS[:2].copy())
  np.save("x.npy", X[:, :3])
  np.save("y.npy", X[:, :3] @ shipped_forms.WEIGHTS + shipped_forms.BIAS)
  words = ["validate", file, "--dataset=x.npy", "--expected=y.npy", "--python", shlex.join(bare)]
  ran = cli(*words, "--parameters", "it's here.irpa")
  assert ran.code == 0, ran
  cli(*words, "--parameters=short.irpa").refused(f"{Path('short.irpa').absolute()} has 32")


def test_a_users_runtime_is_sent_and_asked_there(small, board):
  Path("acme_parts").mkdir()
  Path("acme_parts/kernels.py").write_text(KERNELS)
  Path("acme_npu.py").write_text(VENDOR)
  Path("acme_heavy.py").write_text(f"import absl\n{VENDOR}")
  import acme_heavy
  import acme_npu

  file, python = small / "float.tflite", [*board.ssh, OLD_PYTHON]
  assert PrebuiltBackend(file, runtime=acme_npu.Npu()).unavailable_reason() == "there is no NPU"
  far = PrebuiltBackend(file, runtime=acme_npu.Npu(), python=python)
  assert (far.unavailable_reason(), far.runtime.version()) == (None, "npu of tester")
  assert validate({"far": far}, X, expected=classify)
  heavy = PrebuiltBackend(file, runtime=acme_heavy.Npu(), python=python)
  assert "cannot load Npu (ModuleNotFoundError: No module named 'absl')" in (
    heavy.unavailable_reason()
  )


@pytest.mark.parametrize("make", [module_utils.LiteRtBackend, module_utils.IreeBackend])
def test_a_backend_compiles_here_and_runs_there(make, bare):
  module_utils.register_backend("far", make(python=bare), by_default=False)
  square = harness.module_of(tf.square, tf.TensorSpec([3]))
  assert harness.compare(square, lambda module: module.f([1.0, 2, 3]), "far")
  assert [each for each in RUN.part(Workers) if each[1].launcher.shares_files is False]

  nowhere = make(python=["sh", "-c", "echo no route >&2; exit 255"])
  module_utils.register_backend("far", nowhere, by_default=False)
  report = harness.compare(square, lambda module: module.f([1.0, 2, 3]), "far")
  assert report["far"].status == "error" and "no route" in report["far"].summary


def test_what_is_missing_there_is_said(cli, small, board, tmp_path):
  def refusal(*python):
    return cli("validate", small / "float.tflite", "--dataset=x.npy", "--expected=y.npy", *python)

  def through_ssh(*words):
    return refusal("--python", shlex.join([*board.ssh, *words]))

  no_runtime = python_with_only(tmp_path / "numpy_alone", ["numpy*"])
  through_ssh(*no_runtime).refused("No module named 'ai_edge_litert'", "pip install ai-edge-litert")
  through_ssh(sys.executable, "-S").refused("There is no numpy", "pip install numpy")
  through_ssh("python0").refused("exited with code 127", "python0: command not found")
  through_ssh("-tt", sys.executable).refused("Leave out the option -t")
  closed = [board.ssh[0], "-p", str(other_machines.free_port()), *board.ssh[1:], "python3"]
  refusal("--python", shlex.join(closed)).refused("Connection refused")
  no_input = ["sh", "-c", 'exec "$0" "$@" </dev/null', sys.executable]
  refusal("--python", shlex.join(no_input)).refused("docker run -i")
  refusal("--python", "ssh 'board").refused("a quote that is not closed")
  refusal("--python", " ").refused("--python is empty")
  cli("check", "models.py:Power", "--python", "python3").refused("--python is for compiled files")


def test_an_interpreter_that_can_load_nothing_is_not_held_against_the_file(cli, small, tmp_path):
  def on(python, *options):
    words = ["validate", small / "float.tflite", "--dataset=x.npy", "--expected=y.npy", *options]
    return cli(*words, "--python", shlex.join(map(str, python)))

  with_numpy_2 = python_with_only(tmp_path / "mixed", ["numpy*"])
  for path in RuntimeRelease.named(OLD).installed().glob("tflite_runtime*"):
    (tmp_path / "mixed" / path.name).symlink_to(path)
  on(with_numpy_2).refused("not built for numpy 2.", "'numpy<2'")
  on(with_numpy_2, f"--runtime={OLD}").refused("not built for numpy 2.", f"{OLD} 'numpy<2'")
  on(with_numpy_2, "--runtime=tflite-runtime==2.13").refused("has tflite-runtime 2.14.0, and not")
  on(with_numpy_2, "--runtime=micro").refused("pip install tflite-micro")
  on(with_numpy_2, "--runtime=tflite-runtime=2.14").refused(f"releases, such as {OLD}")

  tensorflow_alone = python_with_only(tmp_path / "alone", ["numpy*", "tensorflow"])
  on(tensorflow_alone).refused("pip install ai-edge-litert")


def test_a_runtime_that_pip_did_not_install_keeps_its_name(cli, small, tmp_path):
  python = python_with_only(tmp_path / "image", [])
  for path in RuntimeRelease.named(OLD).installed().iterdir():
    if path.suffix != ".dist-info":
      (tmp_path / "image" / path.name).symlink_to(path)
  ran = cli(
    "validate",
    small / "float.tflite",
    "--dataset=x.npy",
    "--python",
    shlex.join(python),
    "--verbose",
  )
  assert ran.code == 0 and "(tflite-runtime of an unknown version)" in ran.out, ran


def test_a_file_is_checked_and_replayed_there(cli, small):
  file = ["--program", small / "float.tflite", "--map_function=f=serving_default"]
  ran = cli("check", small / "saved", *file, "--python", OLD_PYTHON, "--artifacts_dir=made")
  assert ran.code == 0, ran
  trace = next(Path("made").glob("*/tf_ref/traces/*"))
  assert cli("replay", trace, *file, "--python", OLD_PYTHON).code == 0
  cli("replay", trace, *file, "--python=false").refused("the worker did not start")


@pytest.mark.slow
def test_a_tflite_and_a_cross_compiled_vmfb_run_on_arm(cli, small):
  arm = ["--iree-llvmcpu-target-triple=aarch64-linux-gnu", "--iree-llvmcpu-target-cpu=cortex-a76"]
  stock_tools.vmfb(small / "saved_single", Path("arm.vmfb"), target="llvm-cpu", flags=arm)
  python = other_machines.arm_python()
  words = ["validate", small / "float.tflite", small / "int8.tflite", "arm.vmfb", "--dataset=x.npy"]
  ran = cli(*words, "--python", shlex.join(python), "--verbose")
  assert ran.code == 0, ran
  assert "aarch64" in ran.out and "every op is right" in ran.out
  assert cli(*words).code != 0  # The `.vmfb` cannot run here.

  module_utils.register_backend("arm", module_utils.IreeBackend(python=python), by_default=False)
  square = harness.module_of(tf.square, tf.TensorSpec([3]))
  assert harness.compare(square, lambda module: module.f([1.0, 2, 3]), "arm")


SUITE = """
import os, pathlib
import numpy as np
import pytest
from pyiree_tf_support import file_test_utils

HERE = pathlib.Path(__file__).parent

@pytest.mark.parametrize("start", range(0, 200, 50))
def test_file(start):
  x, y = (np.load(HERE / name)[start : start + 50] for name in ("x.npy", "y.npy"))
  assert file_test_utils.validate(HERE / "float.tflite", x, expected=y)
  pathlib.Path(PORTS, f"{start}.port").write_text(os.environ["SSH_CONNECTION"].split()[-1])
"""


@pytest.mark.slow
def test_a_suite_is_spread_over_two_hosts(small, tmp_path_factory):
  suite = tmp_path_factory.mktemp("suite")
  (suite / "files_test.py").write_text(f"PORTS = {str(suite)!r}\n{SUITE}")
  for file in (small / "float.tflite", "x.npy", "y.npy"):
    shutil.copy(file, suite)
  with contextlib.ExitStack() as stack:
    hosts = [SshHost(tmp_path_factory.mktemp("host"), name) for name in ("host1", "host2")]
    command = [sys.executable, "-m", "pytest", "-d", "--rsyncdir", suite, suite]
    for host in hosts:
      stack.enter_context(contextlib.closing(host))
      (host.folder / "home/.bashrc").write_text(f"export PYTHONPATH={other_machines.ROOT}\n")
      command += ["--tx", f"ssh={' '.join(host.ssh[1:])}//python={sys.executable}"]
    path = os.pathsep.join([os.environ["PATH"], str(other_machines.SSH_ENV / "bin")])
    ran = subprocess.run(
      command, cwd=suite, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
  assert "4 passed" in ran.stdout, ran
  assert {int(path.read_text()) for path in suite.glob("*.port")} == {host.port for host in hosts}
