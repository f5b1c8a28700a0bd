"""IREE as a backend: a compiler target, a device, and flags."""

import concurrent.futures
import contextlib
import copy
import dataclasses
import shlex
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.building import steps, toolchain
from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend, PredecessorView
from pyiree_tf_support.backends.compiling.compiler import CompilerTraits
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.notes import CompiledForGenericCpu
from pyiree_tf_support.backends.core.programs import (
  Job,
  MadeCall,
  Program,
  invocations_of_last_program,
)
from pyiree_tf_support.backends.iree import compile_step, compiler_flags, iree_recipe, tools, vmfb
from pyiree_tf_support.backends.iree.vmfb import IREE_INPUT
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader
from pyiree_tf_support.backends.runtimes.standalone import Standalone, copy_runtime
from pyiree_tf_support.backends.workers.launchers import PythonCommand
from pyiree_tf_support.support.settings import IREE_IMPORTS, Settings

if TYPE_CHECKING:
  from pyiree_tf_support.models.model import Model
  from pyiree_tf_support.models.unit import Unit

_COMPILER = "iree-base-compiler"
_PACKAGES = (_COMPILER, "iree-base-runtime")
_IMPORTER = "iree-tools-tf"
_OLD_TARGETS = {
  "vmla": "vmvx",
  "llvm-ir": "llvm-cpu",
  "dylib-llvm-aot": "llvm-cpu",
  "vulkan-*": "vulkan-spirv",
}
_OLD_CPU_DRIVERS = ("vmla", "llvm", "dylib")


class IreeBackend(
  Backend,
  abilities.CrossCompiles,
  abilities.DemotesFloat64,
  abilities.HasRoutes,
  abilities.WritesReproducers,
  abilities.WritesScripts,
):
  """IREE, for one compiler target.

  Args:
    target: The compiler's target, such as `llvm-cpu`, `vmvx`, `vulkan-spirv` or `cuda`.
    device: The runtime's device, such as `local-sync` or `vulkan://1`. It follows the target.
    flags: More flags for `iree-compile`. They take the place of defaults that make the same choice.
    route: `auto`, `saved_model` or `xla`, in place of `--iree_import`.
    python: A command that starts the Python to run the files in, such as `"ssh board python3"`.
      Unless the flags say otherwise, `llvm-cpu` then compiles for any CPU of that architecture.
  """

  driver: str
  runtime: vmfb.IreeDevice
  reader: CompiledFileReader | None = vmfb.VmfbFileReader()
  traits = CompilerTraits(
    saved_model_entries=("signature", "function"),
    # IREE would compile and run every op on the weights, and then compile the rest.
    prefers_weights_as_arguments=True,
  )

  def __init__(
    self,
    target: str = "llvm-cpu",
    *,
    device: str | None = None,
    flags: str | Sequence[str] = (),
    route: str | None = None,
    python: PythonCommand | None = None,
  ) -> None:
    if route is not None and route not in IREE_IMPORTS:
      raise ValueError(f"route must be one of {IREE_IMPORTS}, not {route!r}.")
    self.target = target
    self.route = route
    self.flags = tuple(shlex.split(flags) if isinstance(flags, str) else flags)
    self.driver = device or compiler_flags.driver_for(target)
    self.runtime = vmfb.on(self.driver).in_python(python)
    self.predecessor = PredecessorView("IreeCompiledModule", compiler_targets=target.split(","))

  def version(self) -> str:
    if self.runtime.python:
      return f"{toolchain.versions(_COMPILER)}, {self.runtime.version()}"
    return toolchain.versions(*_PACKAGES)

  def timing_setup(self, settings: Settings, threads: int) -> str:
    level = compiler_flags.optimization_level(self.compiler_flags(settings))
    unoptimised = "no --iree-opt-level (to optimise: --iree_compiler_flags=--iree-opt-level=O3)"
    compiled = f"--iree-opt-level={level}" if level else unoptimised
    return f"{self.runtime.timing_setup(threads)}, compiled with {compiled}"

  def unavailable_reason(self) -> str | None:
    importers = [] if self.route == "xla" else [_IMPORTER]
    for package in (*_PACKAGES, *importers):
      if reason := toolchain.lack_of(package):
        return reason
    # A target that we do not know has a driver of the same name, unless the user gave a device.
    if self.driver == self.target and self.target not in compiler_flags.DEVICES:
      return None  # The target may be misspelt, which is no reason to skip. The compiler will say.
    return self.runtime.unavailable_reason()

  def open(self, model: "Model", job: Job) -> Executable:
    from pyiree_tf_support.backends.iree.routes import IreeExecutable

    return IreeExecutable(self, model, job)

  def start_converter(self, unit: "Unit", job: Job) -> None:
    from pyiree_tf_support.backends.iree import saved_model_route

    with contextlib.suppress(OSError):  # A missing tool is reported by the calls that need it.
      saved_model_route.start_importer(unit, job)

  def configuration(self, settings: Settings) -> object:
    """Returns what changes with the flags or the tools, so that the model is compiled again."""
    flags = self.compiler_flags(settings)
    with contextlib.suppress(OSError):
      files = [tools.files_of(name) for name in ("iree-compile", "iree-opt")]
      # A tool that is a script has no list of files.
      if all(files) and not compiler_flags.uses_the_disk(flags):
        stamps = [toolchain.stamps(paths or ()) for paths in files]
        return flags, self.driver, self.route, stamps, toolchain.environment()
    # Nothing would show that the tools or their inputs have changed, so always compile again.
    return uuid.uuid4()

  def compiler_flags(self, settings: Settings) -> list[str]:
    """Returns every flag for `iree-compile`, less the input and the output."""
    targets, layers = self.target.split(","), [settings.iree_compiler_flags, self.flags]
    if self.runtime.python and "llvm-cpu" in targets:
      given = [*settings.iree_compiler_flags, *self.flags]
      far_cpu = compiler_flags.for_another_cpu(self.runtime.survey().triple, given)
      layers.insert(0, tuple(far_cpu))
    return compiler_flags.merged(targets, *layers)

  def compile(self, unit: "Unit", job: Job) -> Program:
    from pyiree_tf_support.backends.iree import saved_model_route

    imported = saved_model_route.import_unit(unit, job)
    return self.program(
      imported,
      job,
      source=saved_model_route.publish(imported, unit, job),
      folder=unit.folder,
      output_dtypes=unit.output_dtypes(),
      route=saved_model_route.ROUTE,
    )

  def start_compiler(
    self, imported: steps.Built, job: Job
  ) -> "concurrent.futures.Future[steps.Built]":
    """Starts `iree-compile` on an import, in the background."""
    flags = self.compiler_flags(job.settings)
    users_choices = [self.target, *job.settings.iree_compiler_flags, *self.flags]
    return compile_step.start(imported, flags, users_choices, self.version(), job)

  def program(
    self,
    imported: steps.Built,
    job: Job,
    *,
    source: Path,
    folder: Path,
    output_dtypes: Mapping[str, Sequence[str]],
    route: str,
  ) -> Program:
    """Compiles an import, whose published copy is in `source`, and publishes it in `folder`."""
    job.last_compiled = imported.folder / IREE_INPUT
    built = self.start_compiler(imported, job).result()
    destination = job.backend_dir(folder)
    published = built.publish(destination, [compile_step.VMFB, compile_step.LOG])
    if destination:
      compile_step.write_command(source, self.compiler_flags(job.settings), destination)
      compile_step.keep_input_of_crash(imported, built, job)
    built.raise_failure(published)
    program = self.runtime.make_program(
      built.folder / compile_step.VMFB,
      {"output_dtypes": dict(output_dtypes), "layouts": imported.details.get("layouts", {})},
      path=published / compile_step.VMFB,
      route=route,
    )
    assert isinstance(program, vmfb.VmfbProgram)
    program.source = job.last_compiled
    return program

  def standalone(
    self, executable: Executable, calls: Sequence[MadeCall], folder: Path
  ) -> Standalone:
    """Writes a reproducer's program and runtime in `folder`, and returns how to run them.

    The program is the compiler's input, and not the `.vmfb`. Each run compiles it afresh, so that a
    fix in the compiler shows.
    """
    job, last = executable.job, calls[-1]
    if invocations := invocations_of_last_program(calls):
      program = invocations[-1].program
      source, options = program.source, program.options
      repeated = [(each.function, each.inputs) for each in invocations]
    else:  # It did not compile.
      source, options = job.last_compiled, {"device": self.driver, "output_dtypes": {}}
      repeated = [(last.graph.entry, last.inputs)]
    if not source:  # The import failed, so the compiler never had an input.
      return _standalone_import(executable, last, folder)
    shutil.copyfile(source, folder / IREE_INPUT)
    copy_runtime(vmfb.WORKER_CLASS, folder)
    return Standalone(
      program=IREE_INPUT,
      runtime="IreeRuntime",
      options=options,
      calls=repeated,
      packages=_PACKAGES,
      compiler_flags=self.compiler_flags(job.settings),
    )

  def script(self, settings: Settings, route: str | None) -> str:
    return iree_recipe.for_a_module(route, self.compiler_flags(settings), self.driver)

  def on_route(self, settings: Settings, route: str) -> Settings:
    return dataclasses.replace(settings, iree_import=route)

  def other_routes(self, settings: Settings) -> Mapping[str, Settings]:
    """Returns the settings for each route that `--iree_import` rules out, by its flag.

    After a refusal, a diagnosis tries them, to tell the user of a flag that gets round it.
    """
    # The flag cannot change a backend's own route, and `auto` rules out none.
    if self.route or settings.iree_import == "auto":
      return {}
    others = [route for route in IREE_IMPORTS if route not in (settings.iree_import, "auto")]
    return {f"--iree_import={route}": self.on_route(settings, route) for route in others}

  def for_another_machine(
    self, settings: Settings
  ) -> tuple[Settings, CompiledForGenericCpu | None]:
    """Leaves out the instructions of this machine's CPU, which the other machine may lack."""
    given, flag = settings.iree_compiler_flags, "--iree-llvmcpu-target-cpu"
    if self.target != "llvm-cpu" or compiler_flags.chooses_cpu(given):
      return settings, None
    generic = dataclasses.replace(settings, iree_compiler_flags=(*given, f"{flag}=generic"))
    return generic, CompiledForGenericCpu(flag)

  def demoting_float64(self) -> tuple[Backend, str]:
    """Returns this backend with IREE's default of float64 as float32, and the flag against it.

    This library turns that default off, but a user's own build may have it. A diagnosis tries it to
    see whether that explains the user's file.
    """
    flag = "--iree-input-demote-f64-to-f32"
    backend = copy.copy(self)
    backend.flags = (*self.flags, f"{flag}=true")
    return backend, f"{flag}=false"


def _standalone_import(executable: Executable, call: MadeCall, folder: Path) -> Standalone:
  """Returns the reproducer of an import that failed, which has the source itself."""
  from pyiree_tf_support.backends.compiling import export

  return export.standalone(
    executable,
    call,
    folder,
    worker_class=f"{__package__}.importing_runtime:ImportingRuntime",
    options={"route": call.record.route},
    packages=["iree-tools-tf", "iree-base-compiler"],
  )


def by_old_names(targets: str | Sequence[str], driver: str | None = None) -> IreeBackend:
  """Returns IREE for compiler targets and a driver, under their old names or today's."""
  targets = [targets] if isinstance(targets, str) else targets
  if not targets:
    raise ValueError("An IREE backend needs iree_compiler_targets, such as ['llvm-cpu'].")
  backends = [IreeBackend(_OLD_TARGETS.get(target, target)) for target in targets]
  return combined(backends, vmfb.DEFAULT_DEVICE if driver in _OLD_CPU_DRIVERS else driver)


def combined(backends: Sequence[Any], driver: str | None = None) -> IreeBackend:
  """Returns a backend whose one program holds the code of several IREE backends' targets."""
  targets = ",".join(dict.fromkeys(backend.target for backend in backends))
  flags = list(dict.fromkeys(flag for backend in backends for flag in backend.flags))
  return IreeBackend(targets, device=driver or backends[0].driver, flags=flags)
