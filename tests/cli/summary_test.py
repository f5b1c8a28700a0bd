"""What `validate` prints: the answer, why, and what to do, on one screen."""

import ast
import contextlib
import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import file_test_utils, module_utils
from pyiree_tf_support.backends.compiling.abilities import Remedy
from pyiree_tf_support.backends.litert import remedies
from pyiree_tf_support.diagnosis import validation_facts
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.answer import answer_of
from pyiree_tf_support.reports.folded_code import folded
from pyiree_tf_support.reports.key_figures import key_figures
from pyiree_tf_support.reports.words.brief.evidence import evidence_for
from tests import harness, screens, small_files
from tests import stock_tools as stock
from tests.harness import module_of
from tests.samples import troubled_runtimes, vendor_runtime
from tests.small_files import LABELS, ROW, WEIGHTS, X

DATA = "--dataset=x.npy"
LONG = "a_very_long_name_" * 4


def many_outputs(factor):
  return module_of(lambda x: {f"{LONG}{n}": x @ (WEIGHTS * (n + factor)) for n in range(12)}, ROW)()


def spiky():
  """A model that loses much to quantisation, since a large term shares a range with a small one."""

  def call(x):
    large = 110 * tf.tanh(x - 0.5)
    return {"lossy": (tf.sigmoid(8 * x - 4) + large) - large, "sound": tf.tanh(x)}

  return module_of(call, ROW)()


@pytest.fixture(scope="module")
def made(small, tmp_path_factory):
  folder = tmp_path_factory.mktemp("made")
  stock.tflite(small / "saved", folder / "unscaled.tflite", 255 * X)
  stock.tflite(module_of(lambda x: tf.square(x * 1000) / 1e6, ROW)(), folder / "large.tflite")
  tiny = module_of(lambda x: x * x / (x * x + 1e-12), ROW)()
  stock.tflite(tiny, folder / "tiny.tflite")
  stock.tflite(module_of(lambda x: tf.atan2(x, x + 1), ROW)(), folder / "angles.tflite")
  stock.tflite(many_outputs(1), folder / "many.tflite")
  stock.tflite(many_outputs(9), folder / "many_stale.tflite")
  stock.tflite(stock.saved(spiky(), folder / "saved_spiky"), folder / "spiky.tflite", X, "int8")
  np.save(folder / "x.npy", X)
  np.save(folder / "small.npy", X * 1e-5)
  np.save(folder / "y.npy", LABELS)
  np.save(folder / "scores.npy", small_files.classify(X))
  for name in ("Refuses", "Hangs", "Halves"):
    module_utils.register_runtime(f"it_{name.lower()}", getattr(troubled_runtimes, name)())
  module_utils.register_runtime("it_crashes", vendor_runtime.Crashes())
  return folder


@pytest.fixture
def validate(cli, small, made):
  """Runs the command, holds it to its limits, and adds `said`: its output on one line."""
  for path in [*small.iterdir(), *made.iterdir()]:
    Path(path.name).symlink_to(path)

  def run(line, files=1):
    ran = cli("validate", "--artifacts_dir=out", *shlex.split(line))
    assert ran.code in (0, 1), ran
    if not re.search("--verbose|--json", line):
      screens.check_screen(ran.out + ran.err, passes=ran.code == 0, files=files)
    ran.said = " ".join(ran.out.split())
    return ran

  return run


def stored():
  (path,) = Path("out").glob(f"*/results/*{results.SUFFIX}")
  return results.load(path)


def test_a_pass_says_against_what_on_what_and_how_well(validate):
  ran = validate(f"float.tflite int8.tflite {DATA} --labels=y.npy")
  answer, figures, against, runtime, *_ = ran.out.splitlines()
  assert (ran.code, ran.err) == (0, "")
  assert answer == "int8.tflite passes: its loss to quantisation is within the limits."
  assert figures.startswith("  accuracy 99.0% (reference 100.0%), top-1 agreement 99.0%, relative")
  assert against == "  Against float.tflite, on 200 samples of x.npy."
  assert runtime.startswith("  The pass holds for cpu (ai-edge-litert ")
  outcome = stored()["int8.tflite"]
  assert (outcome.answer.headline, outcome.answer.severity) == (answer, "pass")
  assert key_figures(outcome, "file")[0][:3] == ("accuracy", "99.0%", "100.0%")


FAILURES = {
  "different_model": (
    f"float.tflite stale.tflite {DATA}",
    ("wrong weights", "broken"),
    "stale.tflite fails: its weights are not the reference's.",
    "It first differs in FULLY_CONNECTED",
    "add --retrained",
  ),
  "calibration": (
    f"float.tflite unscaled.tflite {DATA}",
    ("badly calibrated", "fail"),
    "unscaled.tflite fails: it is badly calibrated for these samples.",
    "in [0, 255], and the samples lie in [0, 1]",
    "representative_dataset",
  ),
  "quantization": (
    f"float.tflite int8.tflite {DATA} --require snr_db=60",
    ("missed requirement", "fail"),
    "int8.tflite fails: it misses a requirement of yours.",
    "and must be at least 60 dB",
    "No bug was found",
  ),
  "rounding": (
    f"float.tflite {DATA} --runtime=fp16 --require snr_db=120",
    ("missed requirement", "fail"),
    "float.tflite@fp16 fails: it misses a requirement of yours.",
    "Explained by rounding",
  ),
  "fault": (
    f"float.tflite {DATA} --runtime=it_halves",
    ("wrong results", "broken"),
    "float.tflite@it_halves fails: it is computed wrongly",
    "If the runtime is your own, check",
    "use another runtime",
  ),
  "overflow": (
    f"large.tflite {DATA} --runtime=fp16",
    ("overflows in float16", "broken"),
    "large.tflite@fp16 fails: a value overflows in half precision",
    "float16 holds no more than 65504",
    "run the file in float32",
  ),
  "underflow": (
    "tiny.tflite --dataset=small.npy --runtime=fp16",
    ("underflows in float16", "broken"),
    "tiny.tflite@fp16 fails: a value underflows in half precision",
  ),
  "undetermined": (
    f"nudged.tflite {DATA} --expected=scores.npy",
    ("beyond rounding", "fail"),
    "nudged.tflite fails: it differs by more than rounding usually does.",
    "The cause was not found",
    "The file may be stale",
  ),
  "inconclusive": (
    "float.tflite int8.tflite",
    ("needs real samples", "inconclusive"),
    "int8.tflite is inconclusive: it needs real samples, and was given none.",
    "Give real samples with --dataset.",
  ),
  "crash": (
    f"float.tflite {DATA} --runtime=it_crashes",
    ("crashes", "broken"),
    "float.tflite@it_crashes fails: it crashes the runtime.",
    "SIGABRT",
  ),
  "timeout": (
    f"float.tflite {DATA} --runtime=it_hangs --run_timeout=1 --batch_size=1 --nodiagnose",
    ("times out", "broken"),
    "float.tflite@it_hangs fails: it does not answer in time.",
    "raise --run_timeout",
  ),
  "load": (
    f"float.tflite {DATA} --runtime=it_refuses",
    ("does not load", "broken"),
    "float.tflite@it_refuses fails: it does not load.",
    "this chip has no SOFTMAX",
  ),
  "unsupported": (
    f"angles.tflite {DATA} --runtime=micro",
    ("not supported", "broken"),
    "angles.tflite@micro fails: the runtime does not support it.",
    "ATAN2",
  ),
  "labels alone": (
    f"blind.tflite {DATA} --labels=y.npy --require accuracy=0.9",
    ("missed requirement", "fail"),
    "blind.tflite fails: it misses a requirement of yours.",
    "Against the labels, on 200 samples",
    "The accuracy of 'output' is 72.0%, and must be at least 90",
    "has lost class 2 (right in 0 of 56 samples)",
  ),
  "retrained": (
    f"float.tflite blind.tflite {DATA} --labels=y.npy --retrained",
    ("worse than before", "fail"),
    "blind.tflite fails: it is worse than the old model.",
    "accuracy 72.0% (reference 100.0%)",
  ),
}


@pytest.mark.parametrize("case", FAILURES)
def test_each_failure_has_its_answer_then_why_then_what_to_do(validate, case):
  line, (label, severity), opening, *phrases = FAILURES[case]
  ran = validate(line)
  assert ran.code == 1 and ran.said.startswith(opening), ran.out
  assert [phrase for phrase in phrases if phrase not in ran.said] == [], ran.out
  assert ran.out.index("\nWhy") < ran.out.index("\nWhat to do:\n")
  (outcome,) = stored().values()
  assert (outcome.answer.label, outcome.answer.severity) == (label, severity)
  if outcome.diagnosis and case not in ("inconclusive", "crash", "timeout", "load"):
    assert case in (outcome.diagnosis.verdict, "labels alone", "retrained")


def test_a_compilers_fault_names_the_op_and_the_script_that_shows_it():
  report = harness.validate(module_of(tf.exp, ROW), X[:4], "off_by_one")
  said = " ".join(report.summary().split())
  assert said.startswith("off_by_one fails: it is computed wrongly"), said
  assert "Report the bug with" in said, said


def test_several_methods_fail_as_one_file(validate):
  np.savez("both.npz", x=X, code=X[:, :4])
  line = "saved_two two.tflite --dataset=both.npz --method=encode --method=decode"
  ran = validate(f"{line} --require samples=201")
  assert "In encode and decode, it misses a requirement of yours." in ran.said


def test_a_file_that_never_loaded_vouches_for_nothing(validate):
  ran = validate(f"float.tflite {DATA} --runtime=it_refuses --verbose")
  assert "holds for" not in ran.out and "gave no result on it_refuses" in ran.out


def test_long_names_and_many_outputs_still_fit(validate):
  folder = Path(LONG, LONG)
  folder.mkdir(parents=True)
  for name in ("many.tflite", "many_stale.tflite", "x.npy"):
    shutil.copy(name, folder / f"{LONG}{name}")
  reference, stale, data = (
    folder / f"{LONG}{n}" for n in ("many.tflite", "many_stale.tflite", "x.npy")
  )
  options = f"--dataset={data} --artifacts_dir=out"
  ran = validate(f"{reference} {stale} {options} --require max_error=0.001")
  assert "many_stale.tflite fails: its weights" in ran.said
  assert "The max_error of" in ran.said and "Also: too much loss, lost channel." in ran.said
  assert validate(f"{reference} many.tflite {options}").code == 0


def test_a_warning_that_does_not_fit_is_counted(validate):
  validate(f"float.tflite int8.tflite {DATA}")
  report = stored()
  report["int8.tflite"].answer.warnings.extend(f"The {n}th thing is weak." for n in range(20))
  text = report.summary()
  screens.check_screen(text, passes=True)
  assert text.count("Warning: ") == 3 and "--verbose has 17 more warnings" in text


def test_a_pass_with_a_warning_says_so(validate):
  ran = validate("float.tflite single.tflite")
  assert ran.code == 0 and "Warning: The inputs were generated" in ran.out
  assert stored()["single.tflite"].answer.severity == "caution"


def test_a_problem_comes_before_a_pass(validate):
  validate(f"float.tflite int8.tflite {DATA}")
  report = stored()
  report.problems.append("A declared failure did not come.")
  assert report.summary().startswith("The validation fails.\n  A declared failure did not come.\n")


def test_several_files_make_one_table_and_say_a_cause_once(validate):
  ran = validate(f"float.tflite int8.tflite stale.tflite nudged.tflite {DATA} --labels=y.npy", 3)
  tally, *rows = [re.split(r"  +", line.strip()) for line in ran.out.splitlines()[:5]]
  assert tally == ["1 of 3 passes, against float.tflite, on 200 samples of x.npy."]
  assert rows[0][:5] == ["file", "runtime", "verdict", "size", "accuracy"]
  assert rows[1][:5] == ["int8.tflite", "cpu", "passes", "1.5 kB", "99.0% (reference 100.0%)"]
  assert rows[2][:3] == ["stale.tflite", "cpu", "fails: wrong weights"]
  assert ran.said.count("its weights are not") == ran.said.count("Make both files") == 1
  assert "The same goes for nudged.tflite." in ran.out


def test_a_name_with_an_at_sign_or_a_control_character_stays_text(validate):
  name = f"{LONG}模型@v2\x1b[2J\n.tflite"
  shutil.copy("int8.tflite", name)
  line = f"float.tflite '{name}' {DATA} --runtime=cpu --runtime=fp16"
  assert "模型@v2\\x1b[2J\\n.tflite" in validate(line, files=2).out
  assert {(each.file, each.runtime) for each in stored().values()} == {
    (name, "cpu"),
    (name, "fp16"),
  }
  assert "\x1b" not in validate(f"{line} --verbose").out


def test_verbose_has_the_answer_and_then_all_the_rest(validate):
  short = validate(f"float.tflite stale.tflite {DATA}").out
  long = validate(f"float.tflite stale.tflite {DATA} --verbose").out
  assert long.startswith(short.rpartition("--verbose has")[0]) and str(stored()) in long


def test_the_json_has_the_answer_and_an_older_result_gets_one(validate):
  fields = validate(f"float.tflite stale.tflite {DATA} --json").json
  outcome = fields["outcomes"]["stale.tflite"]
  assert outcome.pop("answer")["label"] == "wrong weights" and outcome["details"]
  report, _ = results.parse(json.dumps(fields).encode(), "old.result.json")
  assert answer_of(report["stale.tflite"]).severity == "broken"
  assert report.summary().startswith("stale.tflite fails: ")
  screens.check_screen(report.summary(), passes=False)


def test_a_test_case_fails_with_the_answer_and_then_the_details(validate):
  with pytest.raises(AssertionError) as raised:
    file_test_utils.ValidationTestCase().validate_backends(
      X, files="stale.tflite", reference="float.tflite"
    )
  message, report = str(raised.value), raised.value.report
  assert message.startswith("stale.tflite fails: its weights") and message.endswith(str(report))


def test_the_limit_that_is_offered_lets_the_file_pass_and_lifts_no_other(validate):
  line = f"saved_spiky spiky.tflite {DATA}"
  ran = validate(line)
  (offered,) = re.findall(r"Add (--require .*) if this loss", ran.out)
  assert re.fullmatch(r"--require lossy\.snr_db=\d+", offered) and "It loses most in" in ran.said
  assert validate(f"{line} {offered}").code == 0


@pytest.mark.parametrize("stale", ["nudged.tflite", "stale.tflite"])
def test_no_limit_is_offered_that_would_let_a_stale_file_pass(validate, stale):
  ran = validate(f"{stale} {DATA} --expected=scores.npy")
  assert ran.code == 1 and not re.search(r"--require \S+=", ran.said), ran.out


def test_a_tasks_limit_is_named_with_its_metric_and_its_side():
  missed = validation_facts.MissedLimit("logits", "kl", 0.5, 0.1, is_upper=True)
  said = evidence_for(validation_facts.BelowMetricFloors((missed,), may_be_replaced=True), "source")
  assert said == "the kl of 'logits' is 0.5, and must be at most 0.1"


def test_too_few_labels_of_a_regression_are_not_called_classes(validate, cli):
  np.save("few.npy", small_files.classify(X)[:9])
  ran = cli("validate", "float.tflite", DATA, "--labels=few.npy", "--task=regression")
  ran.refused("more samples than the 9 labels")
  assert "class" not in ran.err


@pytest.mark.parametrize("names", [["a"], ["it's;" * 60, "b", "模型/" * 50], ["layer/Relu"] * 30])
def test_folded_code_is_the_same_code(names):
  _, code = remedies.settings(Remedy("int8", in_float=names))
  lines = folded(code, 100)
  screens.check_screen("\n".join(lines), passes=False)
  assert ast.dump(ast.parse("\n".join(lines))) == ast.dump(ast.parse(code))


def on_a_terminal(words, **environment):
  """Returns all that the command writes to a real terminal."""
  ours, theirs = pty.openpty()
  inherited = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
  with subprocess.Popen(
    [sys.executable, "-m", "pyiree_tf_support.cli", "validate", *words, "--artifacts_dir=out"],
    stdout=theirs,
    stderr=theirs,
    env=inherited | {"TERM": "xterm"} | environment,
  ):
    os.close(theirs)
    written = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # At its end.
      while chunk := terminal.read(4096):
        written += chunk
  return written.decode()


@pytest.mark.parametrize("environment", [{}, {"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_terminal_has_colour_unless_it_is_turned_off(validate, environment):
  written = on_a_terminal(["float.tflite", "single.tflite", DATA], **environment)
  assert ("\x1b[1;32msingle.tflite passes" in written) == (not environment), written
  assert ("\x1b" in written) == (not environment)


@pytest.mark.slow
def test_progress_does_not_stay_on_a_terminal(validate):
  written = on_a_terminal(["saved", "float.tflite", DATA], NO_COLOR="1")
  left = [line.rpartition("\r")[2] for line in written.split("\r\n")]
  assert "Loading saved..." in written and left[0].startswith("float.tflite passes"), written
  screens.check_screen("\n".join(left), passes=True)
