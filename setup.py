"""The ordinary install. `light/setup.py` makes the light one from the same lists."""

import pathlib

import setuptools

ROOT = pathlib.Path(__file__).resolve().parent
VERSION = "0.1.0"

# What it takes to run compiled files, and to validate them. The light install has only these.
TO_RUN_FILES = [
  "absl-py>=2.1",
  "ai-edge-litert>=2.4.1",
  "flatbuffers>=24.3.25",
  "iree-base-runtime>=3.14",
  "ml_dtypes>=0.5.1",
  "numpy>=2",
  "packaging>=24",
  "pillow>=10",
  "psutil>=5.9.4",
  "tqdm>=4.60",
]
# What it also takes to load a TensorFlow model, and to compile it.
TO_COMPILE_MODELS = [
  "h5py>=3.11",
  "iree-base-compiler>=3.14",
  "iree-tools-tf>=20260316",
  "tensorflow>=2.22",
]

# The arguments of `setuptools.setup` that both installs have.
SHARED = dict(
  name="pyiree_tf_support",
  description="Checks that IREE, XLA and LiteRT give TensorFlow's answers.",
  long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
  long_description_content_type="text/markdown",
  author="The pyiree_tf_support authors",
  license="Apache-2.0",
  license_files=["LICENSE"],
  keywords=["tensorflow", "tflite", "litert", "iree", "xla", "quantization", "testing"],
  classifiers=[
    "Development Status :: 4 - Beta",
    "Environment :: Console",
    "Framework :: Pytest",
    "Intended Audience :: Developers",
    "Operating System :: POSIX :: Linux",
    "Programming Language :: Python :: 3 :: Only",
    "Programming Language :: Python :: 3.11",
    "Programming Language :: Python :: 3.13",
    "Topic :: Scientific/Engineering :: Artificial Intelligence",
    "Topic :: Software Development :: Compilers",
    "Topic :: Software Development :: Testing",
    "Typing :: Typed",
  ],
  python_requires=">=3.11",
  packages=setuptools.find_namespace_packages(
    ROOT, include=["pyiree_tf_support*", "pyiree", "pyiree.*"], exclude=["*.__pycache__"]
  ),
  package_data={"": ["py.typed", "*.html", "*.css", "*.js"]},
  entry_points={
    "console_scripts": ["pyiree-tf = pyiree_tf_support.cli.main:run"],
    "pytest11": ["pyiree_tf_support = pyiree_tf_support.testing.pytest_plugin"],
  },
  extras_require={
    "detection": ["pycocotools>=2.0.8"],
    "keras2": ["tf_keras"],
    "micro": ["tflite-micro>=0.dev20261023182759"],
    "sound": ["soundfile>=0.12"],
  },
)

if __name__ == "__main__":
  setuptools.setup(**SHARED, version=VERSION, install_requires=TO_RUN_FILES + TO_COMPILE_MODELS)
