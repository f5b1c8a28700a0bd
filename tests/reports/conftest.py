import os
import shutil

import pytest

from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import Status

# Without these, Chromium calls home at every start.
_FLAGS = (
  "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
  "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1200,900"
)


@pytest.fixture(scope="module")
def browser():
  chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
  if not (chromium and driver):
    pytest.skip("needs chromium and chromedriver on PATH")
  from selenium import webdriver

  options = webdriver.ChromeOptions()
  options.binary_location = chromium
  for flag in _FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
    options.add_argument(flag)
  with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
    yield opened


@pytest.fixture
def make_report():
  def make(test, **statuses):
    outcomes = {name: Outcome(name, Status(status)) for name, status in statuses.items()}
    return Report(test, "Module", "calls", Outcome("tf_ref", Status.MATCH), outcomes)

  return make
