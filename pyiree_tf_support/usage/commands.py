"""What the help says of each command."""

import dataclasses
from typing import NamedTuple

PROGRAM = "pyiree-tf"
PURPOSE = "Tells whether a compiled model (LiteRT, IREE or XLA) gives the right answers."


class Example(NamedTuple):
  """A use of a command. `words` are what follows the program's name."""

  purpose: str
  words: str


@dataclasses.dataclass(frozen=True)
class Command:
  """A subcommand.

  Attributes:
    arguments: What follows its name, less the options that may be left out.
    common: The options that most people need, which its help lists first.
    exit_codes: What 0 and 1 mean, as a part of a sentence.
  """

  purpose: str
  arguments: str
  examples: tuple[Example, ...]
  common: tuple[str, ...] = ()
  exit_codes: str = "0 everything matched, 1 something failed or is inconclusive"


EXAMPLES = (
  Example("Can this file ship?", "validate model.keras model.tflite --dataset samples.npy"),
  Example(
    "The same, against another file and with no TensorFlow",
    "validate float.tflite int8.tflite --dataset samples.npy",
  ),
  Example("Does this model compile, and give the same answers?", "check model.keras"),
)

COMMANDS = {
  "validate": Command(
    "Run a data set through a model and its compiled files, and say if they can ship.",
    "MODEL [FILE ...]",
    (
      Example(
        "A file against the model that it was converted from",
        "validate model.keras model.tflite --dataset samples.npy",
      ),
      Example(
        "A quantised file against the float one, losing at most a point of accuracy",
        "validate float.tflite int8.tflite --dataset d.npz --labels y --require accuracy_drop=1%",
      ),
      Example(
        "On a microcontroller's kernels, with a folder of images",
        "validate model.keras int8.tflite --dataset photos --pixel_range 0,1 --runtime micro",
      ),
    ),
    ("--dataset", "--labels", "--require", "--task", "--pixel_range", "--runtime", "--report"),
    "0 every file passes, 1 one fails or is inconclusive",
  ),
  "check": Command(
    "Run a model on each backend, compare the answers, and diagnose what differs.",
    "MODEL",
    (
      Example("On every backend that can run here, with generated inputs", "check model.keras"),
      Example(
        "On one backend, with your own inputs",
        "check saved_model --target_backends tflite --input inputs.npz",
      ),
      Example(
        "A class in a Python file, kept as a test",
        "check model.py:MyModule --write_test my_module_test.py",
      ),
    ),
    ("--target_backends", "--input", "--shape", "--range", "--method", "--program", "--report"),
  ),
  "report": Command(
    "Make one HTML page of the results below a folder.",
    "DIR [DIR ...]",
    (
      Example("The results of a run that had --artifacts_dir out", "report out"),
      Example("Those of two machines, on one page", "report laptop board -o both.html"),
      Example("Those of a Bazel run", "report bazel-testlogs"),
    ),
    ("--output",),
    "0 every test passed, 1 one failed or none was run",
  ),
  "backends": Command(
    "List what can run here, and what to install for the rest.",
    "",
    (Example("As a table", "backends"), Example("For a script", "backends --json")),
    exit_codes="0 they were listed",
  ),
  "bundle": Command(
    "Compile a model for a device elsewhere, and pack it with the reference's answers.",
    "MODEL --target_backends NAMES -o DIR",
    (
      Example("For a machine with a GPU", "bundle model.keras --target_backends iree_cuda -o gpu"),
      Example(
        "For a board, with your own inputs",
        "bundle model.keras --target_backends tflite --input inputs.npz -o board",
      ),
      Example(
        "With the calls that a test made",
        "bundle model.py:MyModule --target_backends iree_cuda --trace my_trace -o gpu",
      ),
    ),
    ("--target_backends", "--output", "--input", "--trace"),
    "0 it was written, 1 the model did not compile or run",
  ),
  "replay": Command(
    "Run a bundle, or a saved trace on a compiled program, and compare the answers.",
    "TRACE",
    (
      Example("A bundle, on the device that it was made for", "replay my_bundle"),
      Example("A trace's calls, on a file of yours", "replay my_trace --program model.tflite"),
      Example(
        "The same, on another machine",
        'replay my_trace --program model.tflite --python "ssh pi@board python3"',
      ),
    ),
    ("--program", "--target_backends", "--runtime", "--python"),
  ),
  "compare": Command(
    "Compare two saved traces.",
    "REFERENCE TARGET",
    (
      Example(
        "Two backends of a check that had --artifacts_dir out",
        "compare out/model/tf_ref/traces/check out/model/tflite/traces/check",
      ),
      Example("With another tolerance", "compare old_trace new_trace --rtol 1e-3 --atol 1e-3"),
      Example("For a script", "compare old_trace new_trace --json"),
    ),
    ("--rtol", "--atol"),
  ),
  "show": Command(
    "Print a saved trace.",
    "TRACE",
    (
      Example("Its calls, with their inputs and results", "show out/model/tf_ref/traces/check"),
      Example("A bundle's, with every element", "show my_bundle --full"),
      Example("For a script", "show my_trace --json"),
    ),
    ("--full",),
    "0 it was printed",
  ),
  "hunt": Command(
    "Find compiler bugs with random programs, and shrink each to a report.",
    "",
    (
      Example("A hundred programs on one backend", "hunt --target_backends iree_llvmcpu"),
      Example("For half an hour, with NaN and infinities", "hunt --minutes 30 --edge_values"),
      Example("Failing only on new bugs", "hunt --known findings.json --artifacts_dir tonight"),
    ),
    ("--target_backends", "--programs", "--minutes", "--known", "--artifacts_dir", "--report"),
    "0 no bug is new, 1 one is or a backend ran no program",
  ),
  "bisect": Command(
    "Name the release of IREE or LiteRT that brought a reproducer's bug.",
    "REPRODUCER",
    (
      Example("Among all releases", "bisect reproducer"),
      Example("Between two of them", "bisect reproducer --good 3.1.0 --bad 3.5.0"),
      Example("Keeping the releases that it installs", "bisect reproducer --releases_dir releases"),
    ),
    ("--good", "--bad"),
    "0 a release with the bug was found, 1 none was",
  ),
}
