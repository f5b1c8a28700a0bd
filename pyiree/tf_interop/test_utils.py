"""Another name for the same module object, so that flags and caches exist once."""

import sys

from pyiree_tf_support.compat import late2019

sys.modules[__name__] = late2019
