import sys

import pytest

from pyiree_tf_support.support import progress


@pytest.mark.parametrize(
  ("is_terminal", "seconds_before", "shows"),
  [(True, 0, True), (True, 60, False), (False, 0, False)],
)
def test_a_bar_shows_only_on_a_terminal_in_a_long_run(
  is_terminal, seconds_before, shows, monkeypatch, capsys
):
  monkeypatch.setattr(progress, "_SECONDS_BEFORE_A_BAR", seconds_before)
  monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
  with progress.Progress().counting(10) as bar:
    bar.update(3)
    bar.update(4)
  printed = capsys.readouterr().err
  assert "3/10" in printed if shows else printed == ""
