"""A model that is changed while it runs."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..burst import Burst, validate_emitter_name
from ..errors import FseiError, require_integer, wrap_errors
from ..model.cluster_gallery import validate_new_name
from ..model.decomposition_codec import DecompositionCodec
from ..model.file import StrPath, create_empty_model
from ..model.kernels import load_model_kernels
from ..model.model import Model
from ..model.shared_file import SharedModelFile, have_same_encoders
from ..model.signal_class import PreparedBurst
from ..parallel import map_chunks
from ..scoring.backend import validate_false_reject_rate
from ..scoring.decision import Verdict, validate_min_confidence
from .events import NEW_EMITTER, Event
from .learner import Learner, enroll_observations
from .observation import Observation
from .pending_enrollment import PendingEnrollment
from .tracker import Tracker

log = logging.getLogger(__name__)

_MAX_ENROLLMENT_COUNT = 1000
# One burst may be interference, so an incomplete enrollment is kept only if this many agree.
_MIN_PARTIAL_COUNT = 2
_MIN_RETRY_SECONDS = 60.0
# `fsei enroll` locks the file while it reads its recordings, and the bursts must not wait for that.
_AUTOSAVE_LOCK_TIMEOUT_SECONDS = 0.2


class LiveModel:
    """Hold `lock` from `synchronize` to `autosave_changes`, so that a reload cannot come between them.

    autosave: every change and each new cluster is saved at once, and changes to the file by others are picked up.
    learn: each new claimed ID is enrolled, and verified bursts refresh the templates. It implies `autosave`.
    """

    def __init__(
        self, path: StrPath, adapt: bool = True, learn: bool = False, autosave: bool = False, **load_options: Any
    ) -> None:
        if learn and not adapt:
            raise FseiError("learn=True requires adapt=True")
        self.lock = threading.RLock()
        self._adapt = adapt
        self._learn = learn
        self._autosave = autosave or learn
        self._load_options = load_options
        self._events: list[Event] = []
        self._pending: PendingEnrollment | None = None
        self.reload(path)

    @property
    def model(self) -> Model:
        return self._file.model

    @property
    def path(self) -> StrPath:
        return self._file.path

    def reload(self, path: StrPath | None = None) -> None:
        """Read the file again, or another. If that fails, the old model stays."""
        path = self.path if path is None else path
        if self._learn and not os.path.lexists(path):
            create_empty_model(path)
        file = SharedModelFile(path, self._load_options)
        if not file.model.emitters and not self._autosave:
            raise FseiError(f"{path} has no emitters yet; name a cluster with `fsei rename`, or set learn=True")
        is_read_only = self._autosave and not file.is_writable()
        if is_read_only and self._learn:
            raise FseiError(f"cannot learn into {path}: it or its directory is read-only")
        if is_read_only:
            log.warning("%s is read-only, so its clusters and IDs are not saved", path)
        load_model_kernels(file.model, LiveModel, fits_extractors=self._autosave)
        with self.lock:
            self._file: SharedModelFile = file
            self._saves_changes = self._autosave and not is_read_only
            self._has_user_changes = False
            self._next_load_time = 0.0
            self._next_save_time = 0.0
            self._start_tracking()

    def set_false_reject(self, false_reject: float) -> None:
        validate_false_reject_rate(false_reject)
        self.model.false_reject = false_reject
        self._load_options["false_reject"] = false_reject

    def set_min_confidence(self, min_confidence: float) -> None:
        validate_min_confidence(min_confidence)
        self.model.min_confidence = min_confidence
        self._load_options["min_confidence"] = min_confidence

    def enroll_next(self, name: str, count: int) -> None:
        require_integer("the number of bursts to enroll", count, 1, _MAX_ENROLLMENT_COUNT)
        name = validate_new_name(name)
        with self.lock:
            self._end_incomplete_enrollment("replaced")
            self._pending = PendingEnrollment(name, count)

    def rename(self, old_name: str, new_name: str) -> None:
        """Rename an emitter, or enroll a cluster as `new_name`, which may be an enrolled emitter."""
        old_name = validate_emitter_name(old_name)
        new_name = validate_new_name(new_name)
        with self.lock:
            self.synchronize()
            clusters = self._tracker.identities.clusters
            if old_name in clusters and old_name not in self.model.emitters:
                self._enroll(new_name, clusters.get_observations(old_name), old_name)
                clusters.remove_cluster(old_name)
            else:
                self._file.apply_change(partial(Model.rename, old_name=old_name, new_name=new_name))
                self._has_user_changes = True
            self.autosave_changes()

    def save(self) -> None:
        """Add what has changed here to the file as it is now, so that changes made by others survive.

        An enrollment that is still collecting its bursts is saved when it has them.
        """
        with self.lock:
            self._save_when_enrolled = self._pending is not None
            self._learner.refresh_templates()
            if self._file.has_unsaved_changes or len(self._tracker.identities.clusters):
                self._write_file()
                if not self._autosave:
                    log.warning("saved %s, with %d emitters", self.path, len(self.model.emitters))

    def save_on_stop(self) -> None:
        """Save every enrollment, an incomplete one included. Raise FseiError if that fails."""
        with self.lock:
            self._end_incomplete_enrollment("stopped")
            if self._saves_changes or self._has_user_changes:
                with wrap_errors("the model's changes were not saved"):
                    self.save()

    def synchronize(self) -> None:
        """With `autosave`, pick up what another process has changed in the file."""
        if self._autosave and time.monotonic() >= self._next_load_time and self._file.is_outdated():
            try:
                self._file.merge_file(discards_conflicts=True)
            except FseiError as error:
                self._next_load_time = time.monotonic() + _MIN_RETRY_SECONDS
                log.error("%s; the model in memory stays in use", error)
            self._follow_model(self.model)

    def prepare_stream(self, bursts: Iterable[Burst]) -> Iterator[PreparedBurst | Exception]:
        """Yield each burst prepared, or its error, while the model's threads work ahead."""
        return map_chunks(self._prepare_or_reject, bursts, self.model.threads)

    def classify_batch(self, batch: Sequence[PreparedBurst]) -> list[Verdict]:
        """Return the verdicts. Call `autosave_changes` when no more prepared bursts are waiting."""
        verdicts: list[Verdict] = []
        while batch:
            batch = self._classify_until_change(list(map(self._prepare_again, batch)), verdicts)
        return verdicts

    def autosave_changes(self) -> None:
        """Save what is due. That may replace the model by a newer file's, which outdates prepared bursts."""
        if self._save_when_enrolled and not self._pending:
            self._save_or_log(self.save)
        elif self._saves_changes and time.monotonic() >= self._next_save_time:
            has_new_cluster = self._tracker.identities.clusters.established_count > self._saved_cluster_count
            if self._file.has_unsaved_changes or has_new_cluster:
                self._save_or_log(partial(self._write_file, _AUTOSAVE_LOCK_TIMEOUT_SECONDS))

    def take_events(self) -> list[Event]:
        """Remove and return the events since the previous call."""
        with self.lock:
            events = self._events
            self._events = []
        return events

    def _start_tracking(self) -> None:
        self._tracker = Tracker(self.model, self._adapt, is_persistent=self._autosave)
        self._learner = Learner(self._file, self._tracker, self._learn)
        self._codec = DecompositionCodec(self.model)
        self._pending = None
        self._save_when_enrolled = False
        self._saved_cluster_count = 0
        self._stored_cluster_ids = self.model.cluster_ids

    def _prepare_again(self, burst: PreparedBurst) -> PreparedBurst:
        """A burst that no signal class recognized may be of one that has been added since it was prepared."""
        if burst.unrecognized_burst is None or burst.class_count == len(self.model.signal_classes):
            return burst
        prepared = self._prepare_or_reject([burst.unrecognized_burst])[0]
        return burst if isinstance(prepared, Exception) else prepared

    def _prepare_or_reject(self, bursts: list[Burst]) -> list[PreparedBurst | Exception]:
        try:
            return list(self._codec.prepare_batch(bursts))
        except Exception as error:
            return [error] if len(bursts) == 1 else [self._prepare_or_reject([burst])[0] for burst in bursts]

    def _classify_until_change(self, batch: Sequence[PreparedBurst], verdicts: list[Verdict]) -> list[PreparedBurst]:
        """Append verdicts to `verdicts` until the emitters change. Return the bursts that are left."""
        signal_classes = self.model.signal_classes
        results = self._tracker.start_batch(batch, is_stepwise=self._pending is not None)()
        for index, burst in enumerate(batch):
            result = self._learner.learn_from_burst(burst, next(results))
            verdicts.append(result.verdict)
            self._events += result.events
            if (pending := self._pending) and result.match and pending.accepts_verdict(result.verdict):
                pending.add_observation(self._tracker.identities.observe_in_class(burst, result.match))
                if len(pending.get_observations()) >= pending.count:
                    self._finish_enrollment(pending)
            if self.model.signal_classes is not signal_classes:
                self._codec = DecompositionCodec(self.model)
                return list(batch[index + 1 :])
        return []

    def _end_incomplete_enrollment(self, cause: str) -> None:
        """Enroll the bursts collected so far. With too few, the enrollment stays pending."""
        if pending := self._pending:
            count = len(pending.get_observations())
            log.warning("%s with %d of the %d bursts to enroll as %r", cause, count, pending.count, pending.name)
            if count >= _MIN_PARTIAL_COUNT:
                self._finish_enrollment(pending)

    def _finish_enrollment(self, pending: PendingEnrollment) -> None:
        self._pending = None
        try:
            self._enroll(pending.name, pending.get_observations())
        except FseiError as error:  # The verdicts of the batch must still be sent.
            log.error("%s", error)

    def _enroll(self, name: str, observations: list[Observation], cluster_id: str | None = None) -> None:
        is_new = name not in self.model.emitters
        observations = [self._tracker.remove_receiver_offset(observation) for observation in observations]
        self._file.apply_change(partial(enroll_observations, name=name, observations=observations))
        self._codec = DecompositionCodec(self.model)
        self._has_user_changes = True
        if is_new:
            self._events.append(Event(NEW_EMITTER, time.time(), name, cluster_id=cluster_id))
        when_saved = "" if self._autosave else "; they are saved by save(), or when the flowgraph stops"
        log.warning("enrolled %d bursts as %r%s", len(observations), name, when_saved)

    def _save_or_log(self, save: Callable[[], None]) -> None:
        try:
            save()
        except FseiError as error:
            self._next_save_time = time.monotonic() + _MIN_RETRY_SECONDS
            log.error("the model's changes are not saved yet: %s", error)

    def _write_file(self, lock_timeout: float = -1) -> None:
        self._file.save(self._autosave, self._store_tracker_state, lock_timeout)
        self._has_user_changes = False
        self._saved_cluster_count = self._tracker.identities.clusters.established_count
        self._stored_cluster_ids = self.model.cluster_ids

    def _store_tracker_state(self, model: Model) -> None:
        self._follow_model(model)
        identities = self._tracker.identities
        if self._adapt:
            model.clusters = tuple(identities.clusters.export_clusters(self._tracker.remove_receiver_offset))
            model.last_cluster_number = max(identities.clusters.last_number, model.last_cluster_number)
        model.id_records = tuple(
            replace(record, report_interval=identities.estimate_report_interval(record)) for record in model.id_records
        )

    def _follow_model(self, model: Model) -> None:
        """Run `model` from now on. A stored cluster that it lacks has been named by another process."""
        if model is self._tracker.model:
            return
        if not have_same_encoders(model, self._tracker.model):
            self._start_tracking()
            return
        self._tracker.set_model(model)
        self._codec = DecompositionCodec(model)
        clusters = self._tracker.identities.clusters
        for cluster_id in set(self._stored_cluster_ids) - set(model.cluster_ids):
            if cluster_id in clusters:
                clusters.remove_cluster(cluster_id)
        self._stored_cluster_ids = model.cluster_ids
