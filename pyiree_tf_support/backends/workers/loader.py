"""The way into the worker that parses files.

A worker is slow to start, so readers and examiners share one, by all being loaded through `load`.
"""

import pkgutil


def load(path: str, maker: str, **options: object) -> object:
  """Returns what `maker`, a `module:name`, makes of a file. The worker holds on to that."""
  return pkgutil.resolve_name(maker)(path, **options)
