# For GitHub Actions. Save it as .github/workflows/validate.yml, with this folder's scripts at the
# top of your repository, and the library's source in third_party/pyiree_tf_support.
name: Validate the model
on: [push, pull_request]
permissions:
  contents: read
jobs:
  validate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ./third_party/pyiree_tf_support
      - run: sh ci.sh
      - name: Show the summary on the job's page
        if: always()
        # Markdown keeps the layout of lines that are indented.
        run: sed 's/^/    /' out/validation/summary.txt >>"$GITHUB_STEP_SUMMARY"
      - name: Keep the JUnit file, the report page and the worst samples
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: validation
          path: out/validation
