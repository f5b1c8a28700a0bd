import pytest


@pytest.fixture(autouse=True)
def in_the_folder(small, tmp_path, monkeypatch):
  """Runs each test in a folder of its own, which has links to the small files."""
  for path in small.iterdir():
    (tmp_path / path.name).symlink_to(path)
  monkeypatch.chdir(tmp_path)
