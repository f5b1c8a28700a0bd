"""What compilers and runtimes note as they go. `reports/words/backends.py` has the words."""

import enum

from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.support.facts import Fact


class CompiledByMethod(Fact):
  """Each method was compiled alone, after this failure on the whole module."""

  failure: Failure


class WholeModuleWasFatal(Fact):
  """A tool crashed or hung on the whole module, though the methods that were called compile."""

  backend_id: str
  failure: Failure


class ExportCause(enum.Enum):
  """Why a call cannot run on a program that was made of the user's SavedModel as it is."""

  STATIC_SHAPES = enum.auto()
  RUNTIME_CANNOT_RESIZE = enum.auto()
  REWRITTEN = enum.auto()
  NOT_A_SIGNATURE = enum.auto()
  NO_INPUT_SIGNATURE = enum.auto()
  FOLDER_REFUSED = enum.auto()
  FOREIGN_STATE = enum.auto()
  HIDDEN_VARIABLES = enum.auto()


class UsedOwnExport(Fact):
  """A call ran on this library's export, and not on the user's SavedModel.

  Attributes:
    method: None for a reading of the variables.
    refusal: What the tool said, if the cause is that it refused the folder.
  """

  method: str | None
  cause: ExportCause
  refusal: Failure | None = None


class OtherOrderInFile(Fact):
  """A file lists a method's values in another order than the source does.

  Attributes:
    side: `inputs` or `outputs`.
    order: The source's positions, in the file's order.
    names: The values' names in that order, if they are the user's own.
  """

  method: str
  side: str
  order: tuple[int, ...]
  names: tuple[str, ...] = ()


class ConverterAddedState(Fact):
  """A file keeps state between calls that its source does not."""


class ParametersFoundBeside(Fact):
  """A file ran on the archive of parameters that lies beside it, since none was given."""

  archive: str


class NoteOnReference(Fact):
  """What the reference's file did with its parameters. A report shows only the targets' notes."""

  reference: str
  note: Fact


class WeightsCannotBeRead(Fact):
  """A file was judged by its answers alone, beside others whose weights were compared."""


class ParametersNotUsed(Fact):
  """A file took nothing from one of its archives as it started."""

  archive: str


class ReferenceUsedXla(Fact):
  """TensorFlow's own kernels could not run a method.

  Attributes:
    op: An op that only XLA has, if that is the cause.
    error: Otherwise, what TensorFlow raised.
  """

  method: str
  op: str | None = None
  error: str | None = None


class CompiledForGenericCpu(Fact):
  """A bundle was compiled for no CPU in particular. The compiler's `flag` would choose one."""

  flag: str


class StockToolsRefused(Fact):
  """A call took another route, since the tools that a user would ship with do not take it."""

  failure: Failure


class StockToolsNeedSignature(Fact):
  """A call took another route, since its method has no input signature."""

  method: str


Detour = StockToolsRefused | StockToolsNeedSignature


class Clue(enum.Enum):
  """What shows whether a fault is the converter's or the runtime's."""

  RIGHT_WITHOUT_DELEGATE = enum.auto()
  RIGHT_ON_REFERENCE_KERNELS = enum.auto()
  CANNOT_BE_LOADED = enum.auto()
  HAS_ONLY_THAT_OP = enum.auto()
  WRONG_ON_ALL_KERNELS = enum.auto()


class Attribution(Fact):
  """The part of a backend that a fault is in.

  Attributes:
    part: `converter` or `runtime`.
    ops: The file's ops, where the clue is about them.
  """

  part: str
  clue: Clue
  ops: tuple[str, ...] = ()
  is_sure: bool = True
