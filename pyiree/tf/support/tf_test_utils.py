"""Another name for the same module object, so that flags and caches exist once."""

import sys

from pyiree_tf_support import tf_test_utils

sys.modules[__name__] = tf_test_utils
