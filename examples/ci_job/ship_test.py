"""Is each file good to ship? Each test is one entry in the JUnit file, and prints its answer."""

from absl.testing import absltest

from pyiree_tf_support import file_test_utils


class ShipTest(file_test_utils.ValidationTestCase):
  def validate_file(self, path):
    try:
      report = self.validate_backends(
        "out/val.npz",
        files=path,
        reference="out/model.keras",
        labels="charge",
        task="regression",
        require={"mae": 3.0},  # On average, the charge may be off by 3 points of its 100.
      )
    except AssertionError as failure:
      print(failure.report.summary(), end="\n\n")
      raise
    print(report.summary(), end="\n\n")

  def test_phone(self):
    self.validate_file("out/phone.tflite")

  def test_watch(self):
    self.validate_file("out/watch.tflite")


if __name__ == "__main__":
  absltest.main()
