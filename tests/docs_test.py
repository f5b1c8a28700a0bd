"""The docs' examples run, and their links and flags exist."""

import multiprocessing
import pathlib
import re
import runpy

import pytest

from pyiree_tf_support.support import flags

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
LINKED = [*PAGES, ROOT / "benchmarks" / "README.md", *sorted(ROOT.glob("examples/**/README.md"))]
AS_A_SCRIPT = """
import atexit, os, runpy, sys
from absl import flags
os.chdir(folder)
os.environ.update(env)
flags.FLAGS.set_default("test_tmpdir", str(folder))
for descriptor in (1, 2):
  os.dup2(os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
sys.argv[:] = ["example_test.py"]
try:
  runpy.run_path("example_test.py", run_name="__main__")
finally:
  atexit._run_exitfuncs()
"""
# Its scripts need other frameworks, and each other. `cli/recipes_test.py` runs them.
RECIPES = ROOT / "docs" / "jax-and-pytorch.md"
EXAMPLES = [
  pytest.param(code, id=f"{page.stem}-{number}")
  for page in PAGES
  if page != RECIPES
  for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, tmp_path):
  (tmp_path / "example_test.py").write_text(code)
  registered = re.findall(r'register_backend\(\s*"(\w+)"', code)
  env = {
    "IREE_AVAILABLE_BACKENDS": ",".join(registered or ["iree_llvmcpu"]),
    "TEST_TMPDIR": str(tmp_path),
  }
  # Each example has a process of its own, forked from one that has only imported TensorFlow.
  context = multiprocessing.get_context("forkserver")
  context.set_forkserver_preload(["tensorflow"])
  process = context.Process(target=exec, args=(AS_A_SCRIPT, {"folder": tmp_path, "env": env}))
  process.start()
  process.join()
  assert process.exitcode == 0, (tmp_path / "output.txt").read_text()


@pytest.mark.parametrize("page", LINKED, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
  for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
    path = page.parent / target if target else page
    assert path.exists(), target
    if anchor:
      headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
      assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_flag_is_documented():
  manual = "".join(page.read_text() for page in PAGES if page.name != "api.md")
  assert [name for name in flags.FLAGS if not re.search(rf"--(no)?{name}\b", manual)] == []


def test_the_generated_page_is_up_to_date():
  generator = runpy.run_path(str(ROOT / "docs" / "generate_api.py"))
  assert generator["PAGE"].read_text() == generator["page"](), "Run docs/generate_api.py"
