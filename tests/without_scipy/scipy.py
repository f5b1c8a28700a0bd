"""Hides SciPy from the processes that tests start. See `tests/conftest.py`."""

raise ModuleNotFoundError("No module named 'scipy'", name="scipy")
