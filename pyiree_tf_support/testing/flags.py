"""What the flags say, for a test file that decides by them what to run."""

from pyiree_tf_support.support.flags import current_settings

__all__ = ["current_settings"]
