"""Macros that make a test target for each source and backend, or each combination of flags."""

load(":venv_py_test.bzl", "venv_py_test")

_EXPECT_FAILURE = Label(":expect_failure.py")
_DEVICE_DRIVERS = ["cuda", "vulkan"]

def get_driver(backend):
    """Returns the name that a backend has in the `driver=` tag."""
    driver = backend.removeprefix("iree_")
    return "llvm" if driver == "llvmjit" else driver

def iree_e2e_test_suite(
        name,
        backends_to_srcs,
        reference_backend,
        data = None,
        deps = None,
        tags = None,
        size = None,
        python_version = "PY3",
        py_test = venv_py_test,
        **kwargs):
    """Makes `<name>__<stem>__target_backends__<backend>` for each backend and source.

    Args:
      name: The suite's name. Tests that need a device are `manual`, and in `<name>_device`.
      backends_to_srcs: The test files to run on each backend.
      reference_backend: The backend whose answers count as right.
      data: For each test.
      deps: For each test.
      tags: For each test and suite.
      size: For each test.
      python_version: For each test.
      py_test: The rule that makes a test.
      **kwargs: For each test, such as `shard_count`.
    """
    common = dict(kwargs, data = data, deps = deps, size = size, python_version = python_version)
    tests = []
    for backend, srcs in backends_to_srcs.items():
        for src in srcs:
            stem = src.split(":")[-1].split("/")[-1].removesuffix(".py")
            test_name = "{}__{}__target_backends__{}".format(name, stem, backend)
            flags = {"reference_backend": reference_backend, "target_backends": backend}
            tests.append(_add_test(py_test, test_name, [src], src, flags, tags, common))
    _add_suites(name, tests, tags, common)

def iree_e2e_cartesian_product_test_suite(
        name,
        srcs,
        main,
        flags_to_values,
        failing_configurations = None,
        tags = None,
        data = None,
        deps = None,
        size = None,
        python_version = "PY3",
        py_test = venv_py_test,
        **kwargs):
    """Makes `<name>[_failing]__<flag>__<value>...` for each combination of flags.

    Args:
      name: The suite's name. Failing configurations are in `<name>_failing`.
      srcs: The test's sources.
      main: The one of them to run.
      flags_to_values: A value or a list of values for each flag. It needs `target_backends`.
      failing_configurations: Dicts like `flags_to_values`, where a missing flag matches every
        value. A match passes while a backend fails in it, and fails once none does.
      tags: For each test and suite.
      data: For each test.
      deps: For each test.
      size: For each test.
      python_version: For each test.
      py_test: The rule that makes a test.
      **kwargs: For each test, such as `shard_count`.
    """
    choices = _as_lists(flags_to_values)
    if "target_backends" not in choices:
        fail("{}: flags_to_values needs the key target_backends.".format(name))
    failures = [_as_lists(configuration) for configuration in failing_configurations or []]
    for failure in failures:
        for flag in failure:
            if flag not in choices:
                fail("{}: failing_configurations names {}, which flags_to_values lacks. It has {}."
                    .format(name, flag, ", ".join(choices.keys())))

    common = dict(kwargs, data = data, deps = deps, size = size, python_version = python_version)
    tests = {name: [], name + "_failing": []}
    for flags in _combinations(name, choices):
        failing = any([_matches(flags, failure) for failure in failures])
        suite = name + "_failing" if failing else name
        varied = ["{}__{}".format(flag, flags[flag]) for flag in flags if len(choices[flag]) > 1]
        test_name = "__".join([suite] + varied)
        tests[suite].append(_add_test(py_test, test_name, srcs, main, flags, tags, common, failing))
    for suite, members in tests.items():
        _add_suites(suite, members, tags, common)

def _as_lists(flags):
    return {
        flag: list(values) if type(values) in ("list", "tuple") else [values]
        for flag, values in flags.items()
    }

def _combinations(name, choices):
    combinations = [{}]
    for flag, values in choices.items():
        if not values:
            fail("{}: {} has no values, so no test would run. Give it one.".format(name, flag))
        combinations = [chosen | {flag: value} for chosen in combinations for value in values]
    return combinations

def _matches(flags, configuration):
    return all([flags[flag] in values for flag, values in configuration.items()])

def _add_test(py_test, name, srcs, main, flags, tags, common, failing = False):
    backend = flags["target_backends"]
    if "," in backend:
        fail("{}: a target takes one backend, not {}. List them apart.".format(name, backend))
    backends = [backend, flags.get("reference_backend", "")]
    needs_device = any([get_driver(each) in _DEVICE_DRIVERS for each in backends])
    tags = ["driver=" + get_driver(backend)] + (tags or []) + (["manual"] if needs_device else [])
    attributes = {key: value for key, value in common.items() if value != None}
    args = [_quoted("--{}={}".format(flag, value)) for flag, value in flags.items()]
    args += attributes.pop("args", [])
    if failing:
        attributes.pop("shard_count", None)  # The failure is in one shard, and the rest would pass.
        args = ["$(rootpath {})".format(main)] + args
        srcs = srcs + ([] if main in srcs else [main]) + [_EXPECT_FAILURE]
        main, tags = _EXPECT_FAILURE, tags + ["failing"]
    py_test(name = name, srcs = srcs, main = main, args = args, tags = tags, **attributes)
    return struct(name = name, needs_device = needs_device)

def _quoted(argument):
    """Bazel splits `args` as a shell does."""
    if not any([character in argument for character in " \t'\"\\".elems()]):
        return argument
    return "'{}'".format(argument.replace("'", "'\\''"))

def _add_suites(name, tests, tags, common):
    # A suite runs the tests that it lists, manual or not, and one that lists none runs every test.
    anywhere = [test.name for test in tests if not test.needs_device]
    on_device = [test.name for test in tests if test.needs_device]
    suites = [(name, anywhere, []), (name + "_device" if anywhere else name, on_device, ["manual"])]
    for suite, members, more_tags in suites:
        # With no flag that varies, the one test has the suite's name.
        if members and members != [suite]:
            native.test_suite(
                name = suite,
                tests = members,
                tags = (tags or []) + more_tags,
                visibility = common.get("visibility"),
            )
