"""Validates one file on the NPU, with the driver set up in each of two ways."""

from absl import app
from npu import Npu

from pyiree_tf_support import file_test_utils


def main(_):
  files = {
    "npu_rgb": file_test_utils.PrebuiltBackend("out/int8.tflite", runtime=Npu("rgb")),
    "npu_bgr": file_test_utils.PrebuiltBackend("out/int8.tflite", runtime=Npu("bgr")),
  }
  report = file_test_utils.validate(
    files, "out/val.npz", reference="out/float.tflite", labels="labels"
  )
  print(report.summary())
  return 0 if report else 1


if __name__ == "__main__":
  app.run(main)  # It reads the library's flags, such as --artifacts_dir.
