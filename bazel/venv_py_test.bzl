"""A Python test rule that fetches nothing, unlike Bazel's own."""

def _venv_py_test_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._launcher,
        output = launcher,
        substitutions = {
            "%library%": ctx.file._launcher.short_path,
            "%main%": ctx.file.main.short_path,
        },
        is_executable = True,
    )
    needs = ctx.attr.srcs + ctx.attr.deps + ctx.attr.data + [ctx.attr._library]
    runfiles = ctx.runfiles(
        files = [ctx.file.main, ctx.file._launcher],
        transitive_files = depset(transitive = [target[DefaultInfo].files for target in needs]),
    ).merge_all([target[DefaultInfo].default_runfiles for target in needs])
    return [
        DefaultInfo(executable = launcher, runfiles = runfiles),
        RunEnvironmentInfo(environment = ctx.attr.env),
    ]

venv_py_test = rule(
    doc = "Runs `main` on $PYIREE_TF_PYTHON, else the nearest .venv, else python3.",
    implementation = _venv_py_test_impl,
    test = True,
    attrs = {
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(allow_files = True),
        "env": attr.string_dict(),
        "main": attr.label(allow_single_file = [".py"], mandatory = True),
        "python_version": attr.string(default = "PY3", values = ["PY3"]),
        "srcs": attr.label_list(allow_files = [".py"]),
        "_launcher": attr.label(default = Label(":launcher.sh"), allow_single_file = True),
        "_library": attr.label(default = Label("//:pyiree_tf_support")),
    },
)
