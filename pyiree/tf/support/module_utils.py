"""Another name for the same module object, so that flags and caches exist once."""

import sys

from pyiree_tf_support import module_utils

sys.modules[__name__] = module_utils
