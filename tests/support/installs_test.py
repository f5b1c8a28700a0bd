"""Advice on what to install names packages that exist, and never this one."""

import re
import runpy

import pytest

from pyiree_tf_support.diagnosis.reproducers import folder
from pyiree_tf_support.support import installs
from tests.installs import ROOT


def test_each_requirement_is_known_by_its_module():
  setup = runpy.run_path(str(ROOT / "setup.py"))
  required = setup["TO_RUN_FILES"] + setup["TO_COMPILE_MODELS"]
  extras = setup["SHARED"]["extras_require"]
  required += extras["detection"] + extras["sound"]
  assert {each.partition(">=")[0] for each in required} == set(installs._PACKAGE_BY_MODULE.values())


@pytest.mark.parametrize(
  ("module", "advice"),
  [
    ("PIL", "This command needs pillow, which is not installed. Run: pip install pillow"),
    ("cv2", "Python cannot import cv2. Install it, or add its folder to PYTHONPATH."),
  ],
)
def test_a_package_is_named_only_if_it_is_known(module, advice):
  assert installs.advice_on(ModuleNotFoundError(name=module)) == advice


def test_nothing_advises_installing_this_library_by_name():
  files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("pyiree_tf_support/**/*.py")]
  by_name = re.compile(r"""pip install ['"]?pyiree""")
  assert [file.name for file in files if by_name.search(file.read_text())] == []
  assert re.fullmatch(
    r"numpy==\S+ path/to/pyiree_tf_support", folder._pinned(["numpy", "pyiree_tf_support"])
  )
