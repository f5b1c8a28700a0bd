"""Every name of the predecessor, in each module where some era had it, with its arguments."""

import functools
import importlib
import inspect
import re

import pytest
from absl import flags

from pyiree_tf_support import tf_test_utils, tf_utils, trace_utils
from tests.compat.models import Tally

SIGNATURE_DEF = "saved_model_dir,saved_model_tags,module_name"
NAMES_OF_IO = "exported_name,input_names,output_names"
FOR_A_BACKEND = "backend_info,exported_names,artifacts_dir"

TRACES = """
  NUMPY_LINEWIDTH TracedModule(module,trace)
  ModuleCall(method,inputs,outputs,serialized_inputs,serialized_outputs,rtol,atol)
  ModuleCall.get_tolerances(self) ModuleCall.serialize(self,call_dir) ModuleCall.load(call_dir)
  Trace(module,function,_load_dict) Trace.save_plaintext(self,trace_dir,summarize)
  Trace.serialize(self,trace_dir) Trace.load(trace_dir) Trace.compare_traces(ref_trace,tar_trace)
  Trace._check_same(ref,tar,rtol,atol)
"""
COMPILED_MODULES = f"""
  BackendInfo(backend_name,backend_id) BackendInfo.get_all_backends()
  BackendInfo.compile(self,module,exported_names,artifacts_dir)
  BackendInfo.compile_from_class(self,module_class,exported_names,artifacts_dir)
  BackendInfo.compile_signature_def_saved_model(self,{SIGNATURE_DEF},{NAMES_OF_IO},artifacts_dir)
  CompiledModule(module_class,{FOR_A_BACKEND})
  CompiledModule(module_name,backend_info,compiled_paths)
  TfCompiledModule(module_class,{FOR_A_BACKEND}) IreeCompiledModule(module_class,{FOR_A_BACKEND})
  TfLiteCompiledModule.create_from_class(module_class,{FOR_A_BACKEND})
  IreeCompiledModule.create_from_instance(module_instance,{FOR_A_BACKEND})
  CompiledModule.create_from_signature_def_saved_model({SIGNATURE_DEF},backend_info,{NAMES_OF_IO})
  CompiledModule.create_reinitialized(self) CompiledModule.reinitialize(self)
  CompiledModule.supports_cxx_serialization(self) CompiledModule.iree_serializable(self)
  CompiledModule.tflite_serializable(self)
  SignatureDefSavedModelWrapper(saved_model_dir,saved_model_tags,exported_name)
  tf_module_to_tflite_module_bytes(module_class,exported_names)
  tf_signature_def_saved_model_to_tflite_module_bytes(saved_model_dir,saved_model_tags,{NAMES_OF_IO})
  tflite_module_bytes_to_tflite_interpreters(tflite_module_bytes,artifacts_dir)
  _incrementally_compile_tf_module(module,{FOR_A_BACKEND})
"""
NAMES = {
  "pyiree.tf_interop.test_utils": """
    SavedModelTestCase.TF_MODULE_CONSTRUCTOR SavedModelTestCase.BACKENDS
    SavedModelTestCase.TRACE_FILE_NAME per_backend_test() get_default_test_backends()
    save_and_compile_tf_module(tf_module) dump_iree_module(vm_module)
  """,
  "pyiree.tf.support.tf_test_utils": f"""
    compile_modules(backends) SavedModelTestCase.compiled_modules SavedModelTestCase.TRACE_FILE_NAME
    BackendInfo(name,CompiledModule,iree_driver,iree_compiler_targets) BackendInfo.ALL
    BackendInfo.add() CompiledModule(ctor,exported_names,backend) CompiledModule.ctor
    CompiledModule.create(ctor,exported_names,backend) CompiledModule.instantiate(self)
    TfCompiledModule(ctor,exported_names,backend) IreeCompiledModule(ctor,exported_names,backend)
    set_random_seed(seed) save_and_compile_tf_module(tf_module,exported_names,target_backends)
    load_tf_module(path) get_override_backends() get_available_backends() global_debug_dir
    ORIGNAL_SAVED_MODEL_PATH_ATTR compile_module(module_class,exported_names) get_target_backends()
    TracedModuleTestCase.compare_backends(self,trace_function)
    TracedModuleTestCase.compare_backends(self,trace_function,modules) {TRACES}
    compile_tf_module(module_class,exported_names,relative_artifacts_dir)
    compile_tf_signature_def_saved_model({SIGNATURE_DEF},{NAMES_OF_IO})
    Modules(ref_module,tar_modules,artifacts_dir)
    tf_function_unit_test(input_generator,input_args,atol,rtol,name,static_signature)
    TestModule.get_tf_function_unit_tests() TracedModuleTestCase.generate_unit_tests(module_class)
    UnitTestSpec(unit_test_name,input_signature,input_generator,input_args,kwargs)
    UnitTestSpec.with_name(self,new_name) DEFAULT_INPUT_GENERATOR
    unit_test_specs_from_signatures(signature_shapes,signature_dtypes,input_generators)
    unit_test_specs_from_signatures(signature_shapes,kwargs_to_values)
    unit_test_specs_from_args(names_to_input_args,kwargs_to_values)
    _get_trace_dir(artifacts_dir,trace) _setup_artifacts_dir(name)
  """,
  "pyiree.tf.support.tf_utils": f"""
    set_random_seed(seed) uniform(shape,dtype,low,high) ndarange(shape,dtype) to_mlir_type(dtype)
    get_shape_and_dtype(array,allow_non_mlir_dtype) save_input_values(inputs,artifacts_dir)
    backends_to_str(backend_infos) BackendInfo(backend_name,artifact_name) {COMPILED_MODULES}
    compile_tf_module(tf_module,backend_infos,exported_names,artifacts_dir)
    check_same(ref,tar,rtol,atol) random_permutation(shape,dtype) apply_function(values,function)
    generate_inputs(spec,input_generator) convert_to_numpy(values) remove_special_characters(value)
    is_complex(tensors) rewrite_complex_signature(function,signature) make_dims_dynamic(spec)
    InputGeneratorType
  """,
  "pyiree.tf.support.module_utils": COMPILED_MODULES,
  "pyiree.tf.support.trace_utils": f"""
    {TRACES} get_trace_dir(artifacts_dir,trace) compare_traces(ref_trace,tar_trace) INDENT
  """,
}


@pytest.mark.parametrize("module_name", NAMES)
def test_every_name_takes_its_arguments(module_name):
  module = importlib.import_module(module_name)
  for entry in NAMES[module_name].split():
    path, is_call, parameters = entry.partition("(")
    assert path.split(".")[0] in module.__all__
    value = functools.reduce(getattr, path.split("."), module)
    if is_call:
      inspect.signature(value).bind(**dict.fromkeys(re.findall(r"\w+", parameters)))


@pytest.mark.parametrize("name", ["tf_utils", "tf_test_utils", "module_utils", "trace_utils"])
def test_the_old_import_path_gives_the_same_module(name):
  ours = importlib.import_module(f"pyiree_tf_support.{name}")
  assert importlib.import_module(f"pyiree.tf.support.{name}") is ours
  assert getattr(importlib.import_module("pyiree.tf.support"), name) is ours


def test_every_flag_is_defined():
  names = """override_backends debug_dir reference_backend target_backends artifacts_dir summarize
    log_all_traces keep_saved_model get_saved_model capture_crash_reproducer"""
  assert [name for name in names.split() if name not in flags.FLAGS] == []


def test_every_backend_name_is_known():
  names = (
    "tf tf_also tflite iree_vmla iree_llvmjit iree_llvmaot iree_vulkan iree_vmvx iree_llvmcpu "
    "iree.interpreter iree.vulkan"
  )
  assert [tf_utils.BackendInfo.ALL[name].name for name in names.split()] == names.split()
  assert "iree_vmlx" not in tf_utils.BackendInfo.ALL


def test_instances_have_every_attribute():
  info = tf_utils.BackendInfo("tf", artifact_name="tf_ref")
  module = tf_utils.TfCompiledModule(Tally, info)
  assert tf_utils.TfCompiledModule(ctor=Tally, exported_names=["read"], backend=info).ctor is Tally
  for instance, names in [
    (info, "name backend_name backend_id driver compiler_targets iree_driver CompiledModule"),
    (module, "backend backend_driver module_name compiled_path compiled_paths"),
    (module.read, "get_serialized_values"),
    (
      trace_utils.Trace(module, print),
      """calls module_name compiled_path compiled_paths backend_name backend_id backend_driver
      supports_cxx_serialization iree_serializable tflite_serializable function_name
      function_sourcefile function_line_numbers function_source""",
    ),
  ]:
    assert [name for name in names.split() if not hasattr(instance, name)] == []


def test_sets_up_a_folder_among_the_artifacts(artifacts):
  assert tf_test_utils._setup_artifacts_dir("a/b") == str(artifacts / "a/b")
  assert (artifacts / "a/b").is_dir()
