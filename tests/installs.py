"""Installing the package as users do, in a virtual environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = Path(sysconfig.get_path("purelib"))
BUNDLE = ROOT / "tests" / "samples" / "bundle_format_1"
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet")


def run(*command, cwd, code=0):
  env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
  env["TEST_TMPDIR"] = str(cwd)
  done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
  assert done.returncode == code, done.stdout + done.stderr
  return done


def new_repository(folder):
  """A git repository of the working tree's sources, so that a build leaves nothing in ours."""
  built = shutil.ignore_patterns("__pycache__", "build", "*.egg-info")
  for name in ("pyiree_tf_support", "pyiree", "light"):
    shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=built)
  for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
    shutil.copy(ROOT / name, folder)
  identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
  for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Sources"]):
    run("git", *words, cwd=folder)
  return folder


def new_environment(folder):
  """Returns the `bin` and the `site-packages` of an empty virtual environment."""
  venv.create(folder / "env", symlinks=True)
  return folder / "env" / "bin", next(folder.glob("env/lib/python*/site-packages"))


def pip(bin_dir, *words):
  return run(sys.executable, "-m", "pip", "--python", bin_dir / "python", *words, cwd=bin_dir)


def install(bin_dir, source):
  pip(bin_dir, "install", *OFFLINE, "--ignore-installed", "--no-compile", source)
