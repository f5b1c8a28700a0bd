"""From the account of a file's function to what is different in it, and what is not confirmed.

An `Account` pairs the file's layers and constants with the source's. What it cannot confirm is
"open". That need not be wrong, since the converter may have rewritten it in a way that our own
folding does not know. So a fresh float conversion of the source serves as the "control": whatever
is open in the control too is the converter's doing, and the file must then have what the control
has.

A layer is "stale" if it was made from weights that are near the source's, but are others.
"""

from collections.abc import Callable, Iterator

from pyiree_tf_support.diagnosis.files.differences import (
  BiasDiffers,
  CountDiffers,
  Counted,
  OpUnlike,
  Unlikeness,
)
from pyiree_tf_support.diagnosis.weights import closeness, uses, weight_facts
from pyiree_tf_support.diagnosis.weights.account import Account
from pyiree_tf_support.diagnosis.weights.closeness import Closeness
from pyiree_tf_support.diagnosis.weights.conclusion import WeightFinding
from pyiree_tf_support.diagnosis.weights.constant_matching import Unmatched
from pyiree_tf_support.diagnosis.weights.constants import UsedConstant
from pyiree_tf_support.diagnosis.weights.layer_pairing import FileLayer
from pyiree_tf_support.diagnosis.weights.places import Op
from pyiree_tf_support.diagnosis.weights.rewrites import ControlFit, Rewrites
from pyiree_tf_support.diagnosis.weights.uses import Use
from pyiree_tf_support.diagnosis.weights.weight_facts import InnocentCause, MayBeInnocent


def findings_of(account: Account, get_control: Callable[[], Account | None]) -> list[WeightFinding]:
  """Returns the differences and the doubts of one function, in the order of the file's ops.

  `get_control` converts the source, which is slow. It is called only if that could change them.
  """
  judge = _WeightJudge(account, control=None)
  found = judge.findings()
  if found and not judge.is_settled():
    found = _WeightJudge(account, get_control()).findings()
  order = {step: position for position, step in enumerate(account.file.steps)}
  return sorted(found, key=lambda each: order[each.step] if each.step else len(order))


class _WeightJudge:
  """Decides for each thing that an account leaves open whether it is a difference or a doubt."""

  def __init__(self, account: Account, control: Account | None) -> None:
    self._account = account
    self._control = control
    self._rewrites = Rewrites(account, control)
    self._unmatched = self._rewrites.still_unmatched
    fits = {layer: layer.fit.weights for layer in account.layers if layer.fit}
    for layer, control_fit in self._rewrites.fits.items():
      fits[layer] = control_fit.weights
    self._stale = closeness.stale_among(fits)

  def findings(self) -> list[WeightFinding]:
    """Returns all findings. It uses up the control's constants, so it is called only once."""
    found = []
    for layer in self._account.layers:
      finding = self._of_layer(layer) if layer.is_open else None
      if finding:
        found.append(finding)
    found += [self._of_constant(each) for each in self._unmatched]
    is_file_confirmed = not found
    found += self._missing_layers()
    found += self._missing_constants(is_file_confirmed)
    found += self._missing_ranges()
    only_in_control = self._rewrites.left_over()
    if only_in_control:
      found.append(WeightFinding(weight_facts.OpOnlyInControl(only_in_control[0].type)))
    return found

  def is_settled(self) -> bool:
    """Whether the findings stand whatever a control would show, so that none is needed.

    They do if some layer plainly has other weights. They also do if everything is paired, and no
    layer is further off than an unknown quantiser might leave it.
    """
    layers = self._account.layers
    is_complete = self._account.is_complete
    for layer in layers:
      # Weights that look nothing like the source's may only lie in another order.
      if not (layer.fit and layer.is_similar and self._is_plainly_different(layer)):
        continue
      # If only the bias differs, the converter may have folded a missing constant into it.
      if is_complete or not layer.fit.weights.is_explained:
        return True
    return is_complete and not any(layer.fit and layer.fit.is_different for layer in layers)

  def _of_layer(self, layer: FileLayer) -> WeightFinding | None:
    """Returns the finding on a layer that is open, or None if the control explains it."""
    step, fit = layer.step, layer.fit
    if layer in self._rewrites.fits:
      return self._of_rewritten(layer, self._rewrites.fits[layer])
    if not fit:
      return self._of_unpaired(layer)
    if fit.is_confirmed:  # It has the right weights, so it is open because of its place.
      return WeightFinding(OpUnlike(Unlikeness.WEIGHTS_ELSEWHERE), fit.node, step)
    if self._is_plainly_different(layer):
      return WeightFinding(fit.difference, fit.node, step, is_different=True)
    if fit.is_different or layer in self._stale:
      cause = InnocentCause.OPS_NEXT_TO_IT
    else:
      cause = InnocentCause.UNKNOWN_QUANTISER
    return WeightFinding(MayBeInnocent(fit.difference, cause), fit.node, step)

  def _is_plainly_different(self, layer: FileLayer) -> bool:
    """Whether a layer differs, and no op next to it can make up for that."""
    if not layer.fit or not (layer.fit.is_different or layer in self._stale):
      return False
    # A quantiser may have moved a factor out of the weights, into an op of its own.
    if layer.fit.weights.bits and self._has_extra_neighbour(layer):
      return False
    # The converter may have folded a missing neighbour into this layer. With a control that is
    # ruled out: it would have been rewritten too, and this layer compared with the control's.
    return bool(self._control) or not self._has_missing_neighbour(layer)

  def _has_extra_neighbour(self, layer: FileLayer) -> bool:
    """Whether only the file has some op next to a layer. A quantiser may put a factor there."""
    account = self._account
    unpaired = [each for each in account.layers if not each.fit]
    extra: list[Op] = [each.step for each in unpaired if each not in self._rewrites.fits]
    extra += [each.used.op for each in self._unmatched if not each.instead]
    extra += [step for step in account.file.steps if step.type == "CUSTOM"]
    sides = self._sides_of(layer)
    return any(account.file_places[step].layers_before in sides for step in extra)

  def _has_missing_neighbour(self, layer: FileLayer) -> bool:
    """Whether only the source has some op next to a layer. The converter may have folded it in."""
    account = self._account
    missing: list[Op] = [product.node for product in account.missing_layers]
    missing += [each.op for each in account.missing_constants]
    sides = self._sides_of(layer)
    return any(account.source_places[node].layers_before in sides for node in missing)

  def _sides_of(self, layer: FileLayer) -> tuple[int, int]:
    """Returns the `layers_before` of an op that is just before a layer, and of one just after."""
    before = self._account.file_places[layer.step].layers_before
    return before, before | self._account.pairing.mark_of(layer)

  def _of_rewritten(self, layer: FileLayer, fit: ControlFit) -> WeightFinding | None:
    """Returns the finding on a layer that is held to the control's, and not to the source's."""
    weights = fit.weights
    if weights.is_explained and fit.has_same_bias:
      return None
    node = layer.product.node if layer.product else None
    if weights.is_explained:
      return WeightFinding(BiasDiffers(), node, layer.step, is_different=True)
    if weights.closeness == Closeness.FAR or layer in self._stale or not fit.has_same_bias:
      return WeightFinding(weights.difference, node, layer.step, is_different=True)
    doubt = MayBeInnocent(weights.difference, InnocentCause.UNKNOWN_QUANTISER)
    return WeightFinding(doubt, node, layer.step)

  def _of_unpaired(self, layer: FileLayer) -> WeightFinding:
    """Returns the finding on a layer of the file that is paired with no product of the source.

    It is a doubt, unless the source has a layer of another size at the same place.
    """
    account, control = self._account, self._control
    before = account.file_places[layer.step].before
    # Where the converter keeps every layer as it is, a layer of another size is another layer.
    if control and not any(each.is_open for each in control.layers):
      for product in account.missing_layers:
        size = product.weights.size
        if account.source_places[product.node].before == before and size != layer.size:
          what = CountDiffers(Counted.WEIGHTS, in_file=layer.size, in_source=size)
          return WeightFinding(what, product.node, layer.step, is_different=True)
    return WeightFinding(weight_facts.WeightsOnlyInFile(layer.size), step=layer.step)

  def _of_constant(self, unmatched: Unmatched) -> WeightFinding:
    """Returns the finding on a constant of the file that neither the source nor the control has.

    It is a difference if the same op of the control has another value. So it is if the source has
    another value there, which the converter would neither drop nor merge. All else is a doubt.
    """
    in_file, instead = unmatched.used, unmatched.instead
    step = in_file.step
    node = instead.node if instead else None
    in_control = self._rewrites.take_of_same_op(in_file)
    if in_control:
      difference = uses.difference(in_file.constant, in_control.constant.values)
      assert difference  # An equal one has been taken already.
      return WeightFinding(difference, node, step, is_different=True)
    what = unmatched.difference
    if not instead:
      return WeightFinding(what, step=step)
    if in_file.use == Use.FIRST_VALUE:
      what = weight_facts.FirstValueDiffers(what)
    is_different = self._may_be_kept(instead) and not self._may_be_merged(unmatched)
    return WeightFinding(what, node, step, is_different=is_different)

  def _may_be_kept(self, in_source: UsedConstant) -> bool:
    """Whether the converter keeps one of the source's constants, as far as the control shows."""
    if not self._control:
      return True
    replaced = [each.instead for each in self._control.unmatched if each.instead]
    gone = [*self._control.missing_constants, *replaced]
    return not any(each.is_same_as(in_source) for each in gone)

  def _may_be_merged(self, unmatched: Unmatched) -> bool:
    """Whether a converter could have merged several constants into this one, or split one up.

    The sign is another constant without a partner at the same place. The control cannot rule that
    out, since another release of the converter may have made the file.
    """
    if unmatched.may_be_rewritten:
      return True
    account = self._account
    others = [each.used for each in self._unmatched if not each.instead]
    others += [each for each in account.missing_constants if self._may_be_kept(each)]
    place = account.place(unmatched.used)
    return any(account.place(each) == place for each in others)

  def _missing_layers(self) -> Iterator[WeightFinding]:
    """Yields a finding for each layer that the file lacks, unless the control lacks it too."""
    dropped = [each.node for each in self._control.missing_layers] if self._control else []
    for product in self._account.missing_layers:
      if product.node not in dropped:
        yield WeightFinding(OpUnlike(Unlikeness.WEIGHTS_ONLY_IN_SOURCE), product.node)

  def _missing_constants(self, is_file_confirmed: bool) -> Iterator[WeightFinding]:
    """Yields a finding for each constant that the file lacks, unless the control lacks it too.

    It is a difference only if a control has kept the constant, it is no integer, and all else in
    the file is confirmed. Otherwise it is a doubt.

    Args:
      is_file_confirmed: All that the file does have is the source's.
    """
    missing = list(self._account.missing_constants)
    for each in self._account.unmatched:
      # The file's constant is explained by the control, so it is no partner of the source's.
      if each.instead and each not in self._unmatched:
        missing.append(each.instead)
    what = OpUnlike(Unlikeness.CONSTANT_ONLY_IN_SOURCE)
    for in_source in missing:
      if not self._control:
        yield WeightFinding(what, in_source.node)
      elif self._may_be_kept(in_source) and not in_source.is_neutral:
        is_different = is_file_confirmed and not in_source.is_whole_number
        yield WeightFinding(what, in_source.node, is_different=is_different)

  def _missing_ranges(self) -> Iterator[WeightFinding]:
    """Yields a doubt for each learnt range that the file lacks, unless the control lacks it too."""
    dropped = self._control.missing_ranges if self._control else []
    for node in self._account.missing_ranges:
      if node not in dropped:
        yield WeightFinding(OpUnlike(Unlikeness.LEARNT_RANGE_ONLY_IN_SOURCE), node)
