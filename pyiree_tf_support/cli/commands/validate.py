"""`pyiree-tf validate`."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.prebuilt.matching import FileError
from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.datasets import class_numbers
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.validation.entry import file_validation
from pyiree_tf_support.engine.validation.entry.given_files import CommandFiles
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.support import flags
from pyiree_tf_support.values import metrics


def numbers(word: str) -> tuple[float, ...]:
  """Reads `0,1`, `0 1` or `(0, 1)`. argparse puts this function's name in its message."""
  return tuple(float(number) for number in word.strip("()[] ").replace(",", " ").split())


class _StoreOnce(argparse.Action):
  """An option with one value. argparse's own action lets a second silently replace the first."""

  _is_given = False

  def __call__(
    self,
    parser: argparse.ArgumentParser,
    namespace: argparse.Namespace,
    values: Any,
    option: str | None = None,
  ) -> None:
    if self._is_given and values != getattr(namespace, self.dest):
      parser.error(f"{option} is given twice, and takes one value. Give it once")
    self._is_given = True
    setattr(namespace, self.dest, values)


def add_arguments(parser: argparse.ArgumentParser) -> None:
  # Every option of this command that takes one value refuses a second, different one.
  for action in (None, "store"):  # None is the action of an option that names none.
    parser.register("action", action, _StoreOnce)
  options.add_model_file_arguments(parser)
  parser.add_argument(
    "files",
    nargs="*",
    type=Path,
    metavar="FILE",
    help="A .tflite or a .vmfb. One may also take the model's place, and then needs no TensorFlow.",
  )
  _add_sample_arguments(parser)
  _add_reference_arguments(parser)
  parser.add_argument(
    "--task",
    action="append",
    metavar="[OUTPUT=]TASK",
    help=f"Judge the file, or one output, by its task's own metrics: {', '.join(kinds.NAMES)}. Any "
    "options follow a colon, as key=value.",
  )
  parser.add_argument(
    "--require",
    action="append",
    default=[],
    metavar="[OUTPUT.]METRIC=VALUE",
    help="The least value of a metric, or the greatest of an error or a count, as in "
    f"top1_agreement=0.99. The metrics: {', '.join(metrics.NAMES)}, and those of a task.",
  )
  options.add_tolerance_arguments(parser)
  options.add_file_arguments(parser)
  parser.add_argument(
    "--jobs",
    type=int,
    metavar="N",
    help="How many workers share the samples. By default, the cores are used when that pays.",
  )
  options.add_write_test_argument(parser)
  options.add_flags(parser, options.COMPILE_FLAGS + options.RUN_FLAGS)


def _add_sample_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "--dataset",
    metavar="PATH",
    help="A .npy, .npz or .csv file, a folder of arrays, images or sounds, or file.py:name.",
  )
  parser.add_argument(
    "--labels",
    metavar="NAME_OR_FILE",
    help="The data set's array or column that holds the labels, or a file of them.",
  )
  parser.add_argument(
    "--columns",
    metavar="A,B",
    help="The columns of a CSV file that are inputs: names, numbers from 1, or a range like 2-33.",
  )
  parser.add_argument(
    "--class_order",
    choices=class_numbers.ORDERS,
    help="How subfolders are numbered. Keras's loader goes by text, with 10 before 2.",
  )
  parser.add_argument(
    "--batch_size", type=int, metavar="N", help="The samples in one call. By default, up to 32."
  )
  parser.add_argument(
    "--method",
    action="append",
    default=[],
    metavar="NAME",
    help="The method or signature to run. Repeat it for several. "
    "By default, the only one, or serving_default.",
  )
  parser.add_argument(
    "--run",
    dest="loop",  # `run` is the subcommand's own function.
    metavar="file.py:function",
    help="Your own loop: function(module, *sample) makes one sample's calls, and returns what to "
    "score.",
  )
  parser.add_argument(
    "--calibration", metavar="PATH", help="The samples to calibrate tflite_int8 on."
  )
  parser.add_argument(
    "--reset_state", action="store_true", help="The app resets the file's state before each sample."
  )
  parser.add_argument(
    "--show_samples",
    action="store_true",
    help="Show the worst samples on the --report page, which then holds some of your data.",
  )
  parser.add_argument(
    "--pixel_range",
    type=numbers,
    metavar="LOW,HIGH",
    help="What black and white become, in images and in uint8 arrays.",
  )
  parser.add_argument(
    "--mean",
    type=numbers,
    metavar="R,G,B",
    help="Subtract this from each channel of an image, after --pixel_range.",
  )
  parser.add_argument(
    "--std",
    type=numbers,
    metavar="R,G,B",
    help="Divide each channel of an image by this, after --mean.",
  )


def _add_reference_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "--expected",
    metavar="PATH",
    help="The right outputs, in place of a model: a .npy or .npz file, or file.py:function.",
  )
  parser.add_argument(
    "--save_expected", metavar="FILE.npz", help="Record the reference's outputs, for --expected."
  )
  parser.add_argument(
    "--retrained",
    action="store_true",
    help="The files have other weights, and must be as accurate as the reference on the labels.",
  )


def _request(arguments: argparse.Namespace) -> Request:
  return Request(
    dataset=arguments.dataset,
    labels=arguments.labels,
    task=arguments.task,
    batch_size=arguments.batch_size,
    require=options.pairs_of("require", arguments.require, "top1_agreement=0.99"),
    tolerance=options.tolerance_of(arguments),
    calibration=arguments.calibration,
    reset_state=arguments.reset_state,
    columns=arguments.columns,
    class_order=arguments.class_order,
    pixel_range=arguments.pixel_range,
    mean=arguments.mean,
    std=arguments.std,
    expected=arguments.expected,
    save_expected=arguments.save_expected,
    retrained=arguments.retrained,
    jobs=arguments.jobs,
    run=arguments.loop,
    show_samples=arguments.show_samples,
  ).for_methods(arguments.method)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  options.require_new_test(arguments.write_test)
  with contextlib.closing(run_log.current()) as log:
    log.begin(settings)
    request = _request(arguments)
    files = CommandFiles.of(
      arguments.model,
      arguments.files,
      options.file_options_of(arguments),
      request,
      arguments.custom_objects,
      arguments.allow_code,
    )
    file_validation.refuse_bad_use(request)
    try:
      validation = file_validation.FileValidation(files.started(settings), request, console)
    except FileError as error:  # The page may say that this file passed, before it was damaged.
      log.add_loss(error, settings)
      raise
    try:
      report = validation.run(settings)
    except KeyboardInterrupt as interruption:
      if hasattr(interruption, "report"):  # The figures so far.
        console.validation(interruption.report)
      raise
    if arguments.show_samples and not settings.report:
      console.note("The saved result has the worst samples. To see them, add --report FILE.html.")
    if arguments.write_test:
      from pyiree_tf_support.testing import written_validation

      given_flags = options.given_flags(arguments)
      written_validation.write(arguments.write_test, files, validation.request, given_flags)
      console.note(f"The same validation as a test: {arguments.write_test}")
  # The log has said where the page is.
  return console.validation(report, lines_elsewhere=1 if settings.report else 0)
