"""One signature of a SavedModel, as a module."""

from collections.abc import Iterable

import tensorflow as tf

from pyiree_tf_support.compat.compiled_module import PathLike
from pyiree_tf_support.models import sources


class SignatureDefSavedModelWrapper(tf.Module):
  """A module whose one method, `exported_name`, is that signature of a SavedModel."""

  def __init__(
    self, saved_model_dir: PathLike, saved_model_tags: Iterable[str], exported_name: str
  ) -> None:
    super().__init__()
    source = sources.SavedModel.by_signature(
      saved_model_dir, saved_model_tags, exported_name, exported_name, ()
    )
    self.saved_model = source()
    setattr(self, exported_name, sources.find_functions(self.saved_model, source)[exported_name])
