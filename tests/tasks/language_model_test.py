"""DistilGPT2 with its real weights, in float and int4. The files are kept in the user's cache."""

import pathlib

import numpy as np
import pytest

from pyiree_tf_support.file_test_utils import validate

pytestmark = pytest.mark.slow
TEXT = """
The old man walked down to the river every morning , and he sat there until the sun was high . His
daughter lived in the city , where she worked in a small office near the station . She wrote to him
once a week , and he kept all of her letters in a box under the bed . In the winter the water was
too cold for the fish , so he stayed at home and read the same books again . The government said on
Monday that it would spend more money on schools and roads next year . Many people in the country do
not believe that the plan will work , because prices have gone up so fast . The team won the first
game of the season , but lost the next three at home . After the war , the family moved to a new
house on the other side of the town . It was the first time that the children had seen the sea , and
they did not want to go back . If you want to learn a new language , the best way is to speak it
every day with a friend . The company has not yet said when the new phone will be on sale , or how
much it will cost .
"""
PROMPT = 4


@pytest.fixture(scope="module")
def model():
  from benchmarks import language_model

  return language_model


@pytest.fixture(scope="module")
def folder(model):
  folder = pathlib.Path.home() / ".cache" / "pyiree_tf_tests" / "distilgpt2"
  model.prepare(folder)
  return folder


def generate(module, prompt):
  ids = np.zeros((1, 12), np.int32)
  ids[0, :PROMPT] = prompt
  for position in range(PROMPT, 12):
    ids[0, position] = module.predict(ids)[0, position - 1].argmax()
  return ids[0, PROMPT:]


def figures_of(outcome):
  (figures,) = outcome.metrics.values()
  return figures


def test_the_float_file_is_the_source(model, folder):
  rows, source = model.token_ids(TEXT), model.DistilGpt2()
  report = validate(
    folder / "float.tflite",
    rows[:, :-1],
    expected=lambda ids: source.predict(ids).numpy(),
    labels=rows[:, 1:],
    task="tokens",
  )
  figures = figures_of(report["float.tflite"])
  assert report and figures["kl"] < 1e-6
  assert 10 < figures["perplexity"] < 200  # It has learnt English: guessing gives 50,257.


def test_int4_loses_too_much_by_default(model, folder):
  rows = model.token_ids(TEXT)
  report = validate(
    folder / "int4.tflite",
    rows[:, :-1],
    reference=folder / "float.tflite",
    labels=rows[:, 1:],
    task="tokens",
  )
  outcome = report["int4.tflite"]
  assert outcome.status == "mismatch"
  assert outcome.diagnosis.verdict not in ("fault", "different_model")
  assert figures_of(outcome)["kl"] > 0.1 and figures_of(outcome)["perplexity_drop"] > 0


def test_only_the_float_file_generates_the_same_text(model, folder):
  files = [folder / "float.tflite", folder / "int4.tflite"]
  prompts = model.token_ids(TEXT)[:5, :PROMPT]
  report = validate(files, prompts, reference=files[0], run=generate, task="tokens")
  assert report["float.tflite"].status == "match"
  assert figures_of(report["float.tflite"])["same_generations"] == 1
  assert report["int4.tflite"].status == "mismatch"
  assert figures_of(report["int4.tflite"])["same_generations"] <= 0.5
