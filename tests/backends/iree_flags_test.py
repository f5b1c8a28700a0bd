"""The default compiler flags yield to the user's choice of target."""

import pathlib

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils
from tests.harness import compare, module_of

SQUARE = module_of(lambda x: x @ x, tf.TensorSpec([16, 16]))


def run(target, flags, source=SQUARE, **options):
  report = compare(
    source, lambda m: m.f(np.eye(16)), target, iree_compiler_flags=[flags], **options
  )
  (outcome,) = report.values()
  return outcome, pathlib.Path(report.artifacts_dir, target)


def test_cpu_features_take_the_place_of_this_machines_cpu():
  outcome, folder = run("iree_llvmcpu", "--iree-llvmcpu-target-cpu-features=+avx2")
  assert outcome.status == "match" and "=host" not in (folder / "compile.sh").read_text()


def test_a_gpu_keeps_its_own_features():
  halves = module_of(lambda x: x @ x, tf.TensorSpec([16, 16], tf.float16))
  outcome, _ = run("iree_vulkan", "--iree-vulkan-target=rdna3", halves, compile_only=True)
  assert outcome.status == "skipped"


@pytest.mark.parametrize(
  "flags",
  [
    "--iree-hal-target-device=local --iree-hal-local-target-device-backends=vmvx",
    "--iree-hal-local-target-device-backends=vmvx",
    "--iree-hal-target-backends=vmvx",
  ],
)
def test_the_users_target_is_the_only_one_that_is_built(flags):
  outcome, folder = run("iree_llvmcpu", flags)
  program = (folder / "compiled.vmfb").read_bytes()
  assert outcome.status == "match" and b"vmvx-bytecode" in program
  assert b"embedded-elf" not in program


def test_the_defaults_use_no_flag_that_is_due_for_removal():
  assert "target-backends" not in (run("iree_vmvx", "")[1] / "compile.sh").read_text()


def test_a_misspelt_target_is_an_error():
  outcome, _ = run("iree_cuda", "--iree-cuda-target=sm_999", compile_only=True)
  assert outcome.status == "error" and "sm_999" in outcome.summary
  outcome, _ = run("iree_llvmcpu", "--iree-llvmcpu-target-cpu=nosuchcpu")
  assert outcome.status == "error" and "Unknown CPU" in outcome.summary
  module_utils.register_backend("typo", module_utils.IreeBackend("llvm-cup"), by_default=False)
  outcome, _ = run("typo", "")
  assert outcome.status == "error" and "llvm-cup" in outcome.summary


def test_metal_has_its_drivers_name():
  assert module_utils.IreeBackend("metal-spirv").driver == "metal"


def test_a_missing_device_is_explained_in_irees_own_words():
  reason = module_utils.IreeBackend("cuda", device="cuda://63").unavailable_reason()
  assert "IREE says: " in reason and "libcuda.so" in reason
