"""The docs' examples run, and their links and flags exist."""

import os
import pathlib
import re
import subprocess
import sys

import pytest

from pyiree_tf_support.support import flags

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
  pytest.param(code, id=f"{page.stem}-{number}")
  for page in PAGES
  for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path):
  (tmp_path / "example_test.py").write_text(code)
  registered = re.findall(r'register_backend\(\s*"(\w+)"', code)
  env = {
    **os.environ,
    "IREE_AVAILABLE_BACKENDS": ",".join(registered or ["iree_llvmcpu"]),
    "TEST_TMPDIR": str(tmp_path),
  }
  command = [sys.executable, "example_test.py"]
  done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
  assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
  for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
    path = page.parent / target if target else page
    assert path.exists(), target
    if anchor:
      headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
      assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_flag_is_documented():
  manual = "".join(page.read_text() for page in PAGES)
  assert [name for name in flags.FLAGS if not re.search(rf"--(no)?{name}\b", manual)] == []
