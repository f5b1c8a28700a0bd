"""The commands take a C array, and a `.vmfb` with its parameters, as they take a plain file."""

import runpy
import shutil
import subprocess
import unittest
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, tf_test_utils
from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.iree import tools
from pyiree_tf_support.engine import given_parameters, shipped_files
from pyiree_tf_support.engine.shipped_files import FileOptions
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.support.errors import UsageError
from tests import stock_tools as stock
from tests.harness import compare, module_of, shipped, statuses
from tests.shipped_forms import BIAS, WEIGHTS, archive, as_xxd, dense_vmfb

X = np.random.default_rng(1).standard_normal((20, 3)).astype("f")
DATA = "--dataset=x.npy"


def dense(weights=WEIGHTS):
  return module_of(lambda x: x @ weights + BIAS, tf.TensorSpec([2, 3]))


def call(module):
  module.f(X[:2])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
  folder = tmp_path_factory.mktemp("built")
  stock.tflite(stock.saved(dense()(), folder / "saved"), folder / "m.tflite")
  stock.tflite(dense(WEIGHTS * 1.5)(), folder / "stale.tflite")
  dense_vmfb(folder / "whole.vmfb")
  dense_vmfb(folder / "m.vmfb", w='"model"::"w"', b='"model"::"b"')
  dense_vmfb(folder / "two.vmfb", w='"first"::"p"', b='"second"::"p"')
  # As for a GPU, whose memory the parameters are copied to.
  copying = ["--iree-stream-resource-memory-model=discrete"]
  dense_vmfb(folder / "unscoped.vmfb", w='"w"', b='"b"', flags=copying)
  archive(folder / "weights.irpa", w=WEIGHTS, b=BIAS)
  archive(folder / "stale.irpa", w=WEIGHTS * 1.5, b=BIAS)
  np.save(folder / "x.npy", X)
  return folder


@pytest.fixture
def files(built, cli):
  shutil.copytree(built, ".", dirs_exist_ok=True)


def write_array(name, *files):
  Path(name).write_text("".join(as_xxd(Path(f).read_bytes(), Path(f).stem) for f in files))


def written_test_passes(name):
  case = runpy.run_path(name)["ModelTest"]
  return (
    unittest.TestLoader().loadTestsFromTestCase(case).run(unittest.TestResult()).wasSuccessful()
  )


def test_an_array_is_validated_under_its_own_name_and_the_models_size(cli, files):
  write_array("model.h", "m.tflite")
  write_array("both.cc", "m.tflite", "stale.tflite")
  ran = cli("validate", "saved", "model.h", "both.cc:m", "both.cc:stale", DATA, "--json")
  assert ran.statuses == {"model.h": "match", "both.cc:m": "match", "both.cc:stale": "mismatch"}
  outcomes = ran.json["outcomes"]
  assert outcomes["model.h"]["file_bytes"] == Path("m.tflite").stat().st_size
  assert outcomes["both.cc:stale"]["diagnosis"]["verdict"] == "different_model"
  cli("validate", "saved", "both.cc", DATA).refused("several models", "both.cc:m")


def test_an_array_is_checked_replayed_and_written_as_a_test(cli, files):
  write_array("both.h", "m.tflite", "stale.tflite", "whole.vmfb")
  assert cli("check", "saved", "--program=both.h:m", "--write_test=array_test.py").code == 0
  assert written_test_passes("array_test.py")
  report = compare(dense(), call, shipped("both.h:m"))
  for name, code in {"m": 0, "stale": 1, "whole": 0}.items():
    ran = cli("replay", report.reference.trace_dir, f"--program=both.h:{name}", "--json")
    assert (ran.code, list(ran.statuses)) == (code, [f"both.h:{name}"])
  assert cli("replay", report["shipped"].trace_dir).code == 0


def test_a_changed_array_or_archive_is_read_again(files):
  modules = tf_test_utils.compile_tf_module(dense())
  write_array("model.h", "m.tflite")
  name = shipped("model.h")
  assert compare(modules, call, name)
  write_array("model.h", "stale.tflite")
  assert compare(modules, call, name)[name].status == "mismatch"

  shutil.copy("weights.irpa", "m.irpa")
  name = shipped("m.vmfb")
  assert "m.irpa, which lies beside it" in compare(modules, call, name)[name].notes[0]
  shutil.copy("stale.irpa", "m.irpa")
  assert compare(modules, call, name)[name].status == "mismatch"


def test_parameters_are_validated_and_counted_and_stale_ones_fail(cli, files):
  ran = cli(
    "validate", "saved", "m.vmfb", "weights.irpa", DATA, "--json", "--write_test=t/p_test.py"
  )
  assert ran.statuses == {"m.vmfb": "match"}
  size = sum(Path(name).stat().st_size for name in ("m.vmfb", "weights.irpa"))
  assert ran.json["outcomes"]["m.vmfb"]["file_bytes"] == size
  assert "parameters=[HERE / '../weights.irpa']" in Path("t/p_test.py").read_text()
  assert written_test_passes("t/p_test.py")
  ran = cli("validate", "saved", "m.vmfb", "--parameters", "model=stale.irpa", DATA, "--verbose")
  assert ran.code == 1 and "different_model" in ran.out


def test_a_replay_takes_scopes_and_several_archives(cli, files):
  trace = compare(dense(), call, "tf").reference.trace_dir
  archive(Path("w.irpa"), p=WEIGHTS)
  archive(Path("b.irpa"), p=BIAS)
  scopes = ["--parameters=first=w.irpa", "--parameters=second=b.irpa"]
  assert cli("replay", trace, "--program=two.vmfb", *scopes).code == 0
  cli("replay", trace, "--program=two.vmfb", scopes[0]).refused("--parameters second=FILE.irpa")
  archive(Path("w.irpa"), w=WEIGHTS)
  archive(Path("b.irpa"), b=BIAS)
  archive(Path("spare.irpa"), c=BIAS)
  shards = [f"--parameters={name}.irpa" for name in ("w", "b", "spare")]
  ran = cli("replay", trace, "--program=unscoped.vmfb", *shards)
  assert ran.code == 0 and "took no parameter from" in ran.out and "spare.irpa" in ran.out


@pytest.mark.parametrize(
  ("words", "phrase"),
  [
    ("m.vmfb", "needs parameters, and there is no m.irpa beside it"),
    ("m.vmfb gone.irpa", "gone.irpa is not a file"),
    ("m.vmfb no_bias.irpa", "needs the parameter 'b' of the scope 'model'. That is not in"),
    ("m.vmfb small.irpa", "takes 16 bytes for the parameter 'b', and"),
    ("unscoped.vmfb large.irpa", "large.irpa has 20. Give the archive"),
    ("m.vmfb cut.irpa", "cut.irpa is cut off"),
    ("m.vmfb weights.irpa stale.irpa", "stale.irpa have its parameter"),
    ("two.vmfb one_key.irpa", "in both the scopes"),
    ("m.vmfb --parameters=other=weights.irpa", "all for other scopes"),
    ("whole.vmfb weights.irpa", "takes no parameters"),
    ("m.tflite weights.irpa", "holds only parameters"),
    ("whole.vmfb --parameters=weights.irpa", "a .vmfb that takes them"),
    ("--parameters=weights.irpa", "none is given"),
    ("m.vmfb --parameters=n.vmfb:weights.irpa", "must name one of the compiled files"),
  ],
)
def test_parameters_that_do_not_fit_are_bad_use(cli, files, words, phrase):
  archive(Path("no_bias.irpa"), w=WEIGHTS)
  archive(Path("small.irpa"), w=WEIGHTS, b=BIAS[:3])
  archive(Path("large.irpa"), w=WEIGHTS, b=np.ones(5, "f"))
  archive(Path("one_key.irpa"), p=WEIGHTS)
  Path("cut.irpa").write_bytes(Path("weights.irpa").read_bytes().rstrip(b"\0")[:-1])
  cli("validate", "saved", *words.split(), DATA).refused(phrase)


def test_in_a_test_they_are_an_error_of_the_setup(files):
  with pytest.raises(UsageError, match="needs parameters") as raised:
    module_utils.PrebuiltBackend("m.vmfb").read()
  assert raised.value.failure.setup_error


@pytest.mark.parametrize(
  ("paths", "words", "old", "new"),
  [
    ("old.vmfb a.irpa new.vmfb b.irpa", "", "a", "b"),
    ("old.vmfb new.irpa new.vmfb old.irpa", "", "new", "old"),
    ("old.vmfb new.vmfb new.irpa old.irpa", "", "old", "new"),
    ("old.vmfb new.vmfb a.irpa", "", "", "a"),
    ("old.vmfb whole.vmfb new.vmfb", "a.irpa", "a", "a"),
    ("old.vmfb new.vmfb", "old.vmfb:a.irpa ./new.vmfb:b.irpa", "a", "b"),
    ("old.vmfb new.vmfb", "new.irpa old.irpa", "old", "new"),
    ("old.vmfb new.vmfb", "old.irpa", "old", "old"),
    ("old.vmfb new.vmfb", "new.irpa", "", "new"),
  ],
)
def test_each_of_two_files_can_have_its_own(files, paths, words, old, new):
  for name in ("old.vmfb", "new.vmfb"):
    shutil.copy("m.vmfb", name)
  Path("old.irpa").touch()
  given = given_parameters.assign([Path(path) for path in paths.split()], words.split())
  options = FileOptions(parameters=given)
  for name, stems in {"old": old, "new": new, "whole": ""}.items():
    assert [path.stem for path in options.parameters_of(Path(f"{name}.vmfb"))] == stems.split()


def test_other_archives_make_another_run(files):
  def identity(*words):
    paths = [Path("m.vmfb")]
    options = FileOptions(parameters=given_parameters.assign(paths, words))
    return shipped_files.identity(paths, options)

  assert identity("weights.irpa") == identity("./weights.irpa")
  assert len({identity(), identity("weights.irpa"), identity("stale.irpa")}) == 3


def test_a_reference_has_its_parameters_on_the_command_line_and_in_a_test(cli, files):
  shutil.copy("m.vmfb", "new.vmfb")
  words = ("m.vmfb", "weights.irpa", "new.vmfb")
  ran = cli("validate", *words, "stale.irpa", "m.tflite", DATA, "--json")
  assert ran.statuses == {"new.vmfb": "mismatch", "m.tflite": "match"}
  assert cli("validate", *words, "weights.irpa", DATA, "--write_test=t/r_test.py").code == 0
  assert written_test_passes("t/r_test.py")
  for twice in ("m.vmfb m.vmfb stale.irpa", "m.vmfb weights.irpa m.vmfb stale.irpa"):
    cli("validate", *twice.split(), DATA).refused("given twice", "--save_expected")
  with pytest.raises(UsageError, match="weights.irpa holds only parameters"):
    validate(["m.vmfb", "weights.irpa"], X, reference="m.tflite")


def test_a_file_with_its_archive_is_a_file_on_its_own(cli, files):
  np.save("y.npy", (X @ WEIGHTS + BIAS).argmax(axis=1))
  words = ("m.vmfb", "weights.irpa", DATA, "--labels=y.npy", "--require=accuracy=0.9")
  ran = cli("validate", *words, "--json", "--write_test=l_test.py")
  assert ran.statuses == {"m.vmfb": "match"} and written_test_passes("l_test.py")


def test_an_archive_that_was_found_is_named_on_both_sides(cli, files):
  for name in ("m", "new"):
    shutil.copy("weights.irpa", f"{name}.irpa")
  shutil.copy("m.vmfb", "new.vmfb")
  ran = cli("validate", "m.vmfb", "new.vmfb", DATA, "--verbose")
  assert "m.irpa, which lies beside it" in ran.out and "new.irpa, which lies beside it" in ran.out


def test_two_arrays_of_one_source_are_two_files(cli, files):
  write_array("both.h", "m.tflite", "stale.tflite", "whole.vmfb")
  report = validate(["both.h:stale", "both.h:whole"], X, reference="both.h:m")
  assert statuses(report) == {"both.h:stale": "mismatch", "both.h:whole": "match"}
  assert "Against both.h:m," in str(report) and "own file" not in str(report)
  ran = cli(
    "validate",
    "both.h:whole",
    "both.h:m",
    "both.h:whole",
    DATA,
    "--write_test=a_test.py",
    "--verbose",
  )
  details = ran.out.partition("The details:")[2]
  assert details.count("is the reference's own file") == 1 and written_test_passes("a_test.py")


def test_a_file_is_judged_as_it_is_alone(files):
  shutil.copy("m.vmfb", "near.vmfb")
  archive(Path("near.irpa"), w=WEIGHTS * np.float32(1.001), b=BIAS)
  softmax = module_of(lambda x: tf.nn.softmax(x @ WEIGHTS), tf.TensorSpec([2, 3]))
  stock.tflite(softmax(), Path("softmax.tflite"))
  for reference in ("m.tflite", "whole.vmfb"):
    alone = validate("near.vmfb", X, reference=reference)["near.vmfb"]
    beside = validate(["softmax.tflite", "near.vmfb"], X, reference=reference)["near.vmfb"]
    assert (beside.status, beside.summary) == (alone.status, alone.summary)
    assert beside.metrics == alone.metrics
    assert ("weights cannot be read" in beside.notes[-1]) == (reference == "m.tflite")


def test_a_default_build_from_torch_or_onnx_is_told_the_flag_that_it_needs(cli, files):
  kind = "!torch.vtensor<[2,3],f32>"
  Path("neg.mlir").write_text(
    f"func.func @main(%x: {kind}) -> {kind} {{\n"
    f"  %y = torch.aten.neg %x : {kind} -> {kind}\n  return %y : {kind}\n}}\n"
  )
  np.save("y.npy", -X)
  flag = "--iree-torch-emit-async-entry-points=false"
  device = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
  for name, flags in {"default.vmfb": [], "flagged.vmfb": [flag]}.items():
    command = [tools.find_tool("iree-compile"), "neg.mlir", *device, *flags, "-o", name]
    subprocess.run(command, check=True)
  cli("validate", "default.vmfb", DATA, "--expected=y.npy").refused("does not declare", flag)
  assert cli("validate", "flagged.vmfb", DATA, "--expected=y.npy").code == 0


def test_iree_says_that_it_lacks_its_importer(monkeypatch):
  installed = toolchain.version

  def version(package):
    return toolchain.NOT_INSTALLED if package == "iree-tools-tf" else installed(package)

  monkeypatch.setattr(toolchain, "version", version)
  assert module_utils.IreeBackend("vmvx").unavailable_reason().endswith("install iree-tools-tf")
  assert module_utils.IreeBackend("vmvx", route="xla").unavailable_reason() is None
