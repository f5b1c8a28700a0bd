import threading
import time

import pytest

from pyiree_tf_support.support import turns


def test_two_wait_together_and_never_work_together():
  both_wait, working = threading.Barrier(2), []

  def work(number):
    working.append(number)
    time.sleep(0.01)
    assert working == [number]
    working.pop()
    with turns.waiting():
      both_wait.wait(60)
    return number * 2

  assert turns.map_in_turns(work, range(4)) == [0, 2, 4, 6]


def test_an_error_reaches_the_caller():
  with pytest.raises(ZeroDivisionError):
    turns.map_in_turns(lambda number: 1 / number, [1, 0])
