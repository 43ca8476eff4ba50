"""Adding bursts to a model's gallery without corrupting it."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import keys
from ..errors import FseiError
from ..scoring.decision import DEFAULT_MIN_CONFIDENCE
from ..scoring.gallery import Gallery
from ..scoring.outliers import find_outlier_bursts
from ..tracking.tracker import Tracker
from .signal_class import PreparedBurst

if TYPE_CHECKING:
    from .model import Model

# An enrollment is refused if the model gives another emitter's name to over this fraction of its bursts.
_MAX_MISNAMED_FRACTION = 1 / 3


class OtherSignalClassError(FseiError):
    """The bursts to enroll are of none of the model's signal classes."""


def enroll_bursts(model: "Model", name: str, batch: Sequence[PreparedBurst], force: bool) -> int:
    """Enroll the bursts that are of the prevailing signal class and are not interference. Return their number."""
    if not model.signal_classes:
        raise OtherSignalClassError("the model has no signal class yet; `fsei enroll` adds one from recordings")
    batch = _select_bursts(model, name, batch)
    if not force:
        _check_ownership(model, name, batch)
    bursts = [burst.analyzed_burst for burst in batch]
    added = Gallery.from_bursts(
        [name] * len(bursts),
        [str(burst.meta.get(keys.FILE)) for burst in bursts],
        [burst.meta for burst in bursts],
        [burst.conditions for burst in bursts],
        model.start_encoding(batch)()[batch[0].class_index].features,
    )
    model.add_bursts(model.signal_classes[batch[0].class_index].analyzer, added)
    return len(batch)


def _select_bursts(model: "Model", name: str, batch: Sequence[PreparedBurst]) -> list[PreparedBurst]:
    active_counts: dict[int | None, float] = {}
    for burst in batch:
        if not burst.analyzed_burst.is_noise:
            key = burst.class_index if burst.analyzed_burst.fits_signal_class else None
            active_counts[key] = active_counts.get(key, 0) + burst.analyzed_burst.active_sample_count
    if not active_counts:  # The model's detector may be tuned past a signal of another class.
        raise OtherSignalClassError(f"no transmission was found to enroll as {name!r}")
    class_index = max(active_counts, key=active_counts.__getitem__)
    if class_index is None:
        names = ", ".join(signal_class.name for signal_class in model.signal_classes)
        raise OtherSignalClassError(
            f"the bursts of {name!r} are of none of the model's signal classes ({names}); "
            "`fsei enroll` adds a signal class from recordings"
        )
    batch = [burst for burst in batch if burst.class_index == class_index and burst.analyzed_burst.fits_signal_class]
    analyzer = model.signal_classes[class_index].analyzer
    is_outlier = find_outlier_bursts(
        [burst.analyzed_burst.features for burst in batch],
        [burst.analyzed_burst.active_sample_count for burst in batch],
        [burst.analyzed_burst.meta.get(keys.FILE) for burst in batch],
        analyzer.get_feature_specs(),
        analyzer.front_end.sample_rate,
    )
    return [batch[index] for index in np.flatnonzero(~is_outlier)]


def _check_ownership(model: "Model", name: str, batch: Sequence[PreparedBurst]) -> None:
    verdicts = [result.verdict for result in Tracker(model, adapt=False).start_batch(batch)()]
    other_names = Counter(
        verdict.best_match
        for verdict in verdicts
        if verdict.known and verdict.confidence >= DEFAULT_MIN_CONFIDENCE and verdict.best_match != name
    )
    if other_names.total() > _MAX_MISNAMED_FRACTION * len(batch):
        other_name, count = other_names.most_common(1)[0]
        raise FseiError(
            f"{count} of the {len(batch)} bursts to enroll as {name!r} are identified as {other_name!r}; "
            "check the name, or force the enrollment with --force"
        )
