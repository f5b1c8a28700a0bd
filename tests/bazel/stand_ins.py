"""Stand-ins for the modules that Bazel itself depends on, so that Bzlmod needs no registry."""

import re
import shutil

# What Bazel's own packages load on the way to running a test.
_FILES = {
  "rules_shell/shell/sh_binary.bzl": "def sh_binary(name, **_):\n  native.filegroup(name = name)",
  "rules_shell/shell/BUILD": "",
  "platforms/host/BUILD.bazel": """
platform(name = "host", constraint_values = ["//os:linux"], visibility = ["//visibility:public"])
""",
  "platforms/host/constraints.bzl": "HOST_CONSTRAINTS = ['@platforms//os:linux']",
}


def write(folder, install_base):
  """Returns the flags that use them. Only `platforms` is real, since Bazel has a copy of it."""
  shutil.copytree(install_base / "platforms", folder / "platforms")
  needs = (install_base / "embedded_tools" / "MODULE.bazel").read_text()
  # One with no repository only sets a least version, and Bazel refuses to override it.
  names = re.findall(r'bazel_dep\(name = "([^"]+)"(?!.*repo_name = None)', needs)
  files = {f"{name}/MODULE.bazel": f'module(name = "{name}")' for name in names} | _FILES
  for name, content in files.items():
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(content)
  return [f"--override_module={name}={folder / name}" for name in names]
