#!/usr/bin/env bash
# The template of a venv_py_test's executable.
set -euo pipefail
main="%main%"
runfiles=${TEST_SRCDIR:?Run this target with bazel test or bazel run.}

# Runfiles are links into the source tree, which is how the .venv above the test is found.
find_python() {
  local folder
  for folder in "$(realpath "$main")" "$(realpath "%library%")"; do
    while [[ -n $folder ]]; do
      folder=${folder%/*}
      if [[ -x $folder/.venv/bin/python ]]; then
        echo "$folder/.venv/bin/python"
        return
      fi
    done
  done
  echo python3
}

python=${PYIREE_TF_PYTHON:-$(find_python)}
if ! "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("tensorflow"))'; then
  echo "Found no TensorFlow in $python. Create .venv with ./run true, or name another" \
    "interpreter with --test_env=PYIREE_TF_PYTHON=/path/to/python." >&2
  exit 2
fi

# The root of each workspace, so that the tests import the declared sources before installed ones.
roots=$PWD
for root in "$runfiles"/*/; do
  roots+=":${root%/}"
done
export PYTHONPATH=$roots${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1
exec "$python" "$main" "$@"
