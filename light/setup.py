"""The light install: the same package, without TensorFlow and IREE's compiler.

It has the ordinary install's name, so that either one replaces the other.
"""

import runpy

import setuptools

ordinary = runpy.run_path("../setup.py")

setuptools.setup(
  **ordinary["SHARED"],
  # The label tells the two apart in `pip list` and in a wheel's name.
  version=ordinary["VERSION"] + "+light",
  install_requires=ordinary["TO_RUN_FILES"],
  package_dir={"pyiree_tf_support": "../pyiree_tf_support", "pyiree": "../pyiree"},
)
