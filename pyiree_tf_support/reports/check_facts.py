"""What a check finds as it chooses its calls and inputs, as data. `words/checks.py` has the words.

The kinds are here, and not in `engine/`, because the reports may not import the engine.
"""

from pyiree_tf_support.support.facts import Fact, Statement

# Which calls are made.


class MethodsLackSignature(Fact):
  """These methods were not called, since they have no input signature."""

  methods: tuple[str, ...]


class FileLacksMethods(Fact):
  """These methods were not called, since a prebuilt file has no function for them."""

  backend_id: str
  methods: tuple[str, ...]


class FileHidesVariables(Fact):
  """The variables were not compared, since a prebuilt file does not show them."""


class OnlyDefaultMethodCalled(Fact):
  """Input files were given for a model of several methods, and this one got them."""

  method: str


class FailedCallsLeftOut(Fact):
  """The calls that failed in a saved trace were not made again."""

  trace_folder: str


# How inputs were generated.


class OpenShapeChosen(Fact):
  """An input with open axes got this shape. `input` is its name and its spec."""

  input: str
  shape: tuple[int, ...]


class ShapeOptionIgnored(Fact):
  """`--shape` was given for a part of a ragged or sparse input."""


class InputGotIds(Fact):
  """An input indexes a table, so it got whole numbers from zero to `largest`."""

  input: str
  largest: float


class InputGotMask(Fact):
  """An input is a mask, so it got rows of ones and then zeros."""

  input: str


class InputsReachLittle(Fact):
  """Other draws of the generated inputs change almost none of a method's ops, or no result."""

  method: str
  changes_no_result: bool


class InputsMayBeRejected(Fact):
  """The reference failed on generated inputs, which may be their fault."""


# The summary of one method's outcome.


class WrongAfterOtherMethods(Fact):
  """A call went wrong in a run in which these other methods had failed."""

  methods: tuple[str, ...]
  summary: Statement


class MatchedWithoutWriters(Fact):
  """A method matched only in a run that left out these methods, which change the state."""

  methods: tuple[str, ...]
