#!/bin/sh
# The whole job. It leaves its results in out/validation, and fails if a file is not good to ship.
set -eu
results=out/validation
rm -rf "$results" # Or an earlier run's results could pass for this one's.
mkdir -p "$results"

python make_model.py

status=0
python ship_test.py --artifacts_dir="$results" --report="$results/report.html" \
  --xml_output_file="$results/junit.xml" >"$results/summary.txt" || status=$?
cat "$results/summary.txt"
exit "$status"
