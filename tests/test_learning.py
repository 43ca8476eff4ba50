"""Learning IDs, their events, and clusters of unknown bursts, on simulated sensors."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from fsei_core import Burst, FseiError, load_model, save_model
from fsei_core.model.file import lock_model_file
from fsei_core.tracking import id_tracker, unknown_clusters
from fsei_core.tracking.live_model import LiveModel
from fsei_core.tracking.stream_clock import StreamClock
from fsei_training.data.dataset import load_dataset
from fsei_training.simulation.radios import simulate_burst
from fsei_training.simulation.sensors import CENTER_FREQUENCY, SAMPLE_RATE, create_sensor_radios, simulate_sensor_stream

RADIOS = dict(zip("abcd", create_sensor_radios(4), strict=True))
RADIOS["twin"] = RADIOS["a"]
RADIOS["far"] = replace(RADIOS["c"], oscillator_ppm=-40)
START_TIME = 1_700_000_000
ORIGINS = (("roof", 5), ("cellar", 9000))


class Site:
    """A live model, and the traffic that it hears: one burst every `interval` seconds."""

    def __init__(self, path, **options):
        self.path = path
        self.time = START_TIME
        self.restart(**options)

    def restart(self, **options):
        self.live_model = LiveModel(self.path, **options)
        self.events = []

    def make_burst(self, radio, claimed_id, interval):
        self.time += interval
        iq = simulate_sensor_stream([(RADIOS.get(radio, radio), 1)], seed=self.time, gap_seconds=0.002)
        meta = {"sample_rate": SAMPLE_RATE, "center_frequency": CENTER_FREQUENCY, "rx_time": (self.time, 0.0)}
        return Burst(iq, meta | ({"claimed_id": claimed_id} if claimed_id else {}))

    def send(self, *traffic, round_count=1, interval=20):
        """Classify one batch of (radio, claimed ID) pairs, and return the verdicts."""
        return self.classify([self.make_burst(*pair, interval) for pair in traffic * round_count])

    def classify(self, bursts):
        self.live_model.synchronize()
        verdicts = self.live_model.classify_batch(list(self.live_model.prepare_stream(bursts)))
        self.live_model.autosave_changes()
        self.events += self.live_model.take_events()
        return verdicts

    def take_events(self):
        events = [
            (event.event, event.emitter_id, event.claimed_id) for event in self.events + self.live_model.take_events()
        ]
        self.events = []
        return events


@pytest.fixture
def empty_site(tmp_path):
    return Site(tmp_path / "home.fsei", learn=True)


@pytest.fixture
def site(empty_site):
    empty_site.send(("a", "wh2/1"), ("b", "wh2/2"), round_count=6)
    empty_site.take_events()
    return empty_site


def get_ids(verdicts):
    return [verdict.emitter_id for verdict in verdicts]


def test_each_new_id_is_enrolled_at_its_third_burst_and_saved(empty_site):
    verdicts = empty_site.send(("a", "wh2/1"), ("b", "wh2/2"), round_count=4)
    assert get_ids(verdicts) == ["unknown"] * 6 + ["wh2/1", "wh2/2"]
    assert empty_site.take_events() == [("new_emitter", "wh2/1", "wh2/1"), ("new_emitter", "wh2/2", "wh2/2")]
    assert verdicts[-1].verified
    assert verdicts[-1].time == "2023-11-14T22:16:00.000Z"
    model = load_model(empty_site.path)
    assert (model.emitters, model.cluster_ids) == (("wh2/1", "wh2/2"), ())
    assert [signal_class.name for signal_class in model.signal_classes] == ["ook"]


def test_the_verdicts_do_not_depend_on_the_batches(tmp_path):
    traffic = [("a", "wh2/1"), ("b", "wh2/2"), ("c", None)] * 5
    whole = Site(tmp_path / "whole.fsei", learn=True).send(*traffic)
    site = Site(tmp_path / "single.fsei", learn=True)
    assert [site.send(pair)[0] for pair in traffic] == whole


def test_an_id_whose_bursts_disagree_is_not_enrolled(empty_site):
    empty_site.send(*[(radio, "wh2/0") for radio in "abcd"], round_count=4)
    assert empty_site.live_model.model.emitters == ()


def test_false_decodes_add_no_emitter_and_no_event(site, monkeypatch):
    monkeypatch.setattr(id_tracker, "MAX_PENDING_COUNT", 8)
    for index in range(20):
        site.send(("a", "wh2/1"), ("a", f"wh2/{100 + index}"))
    site.send(*[("a", "wh2/1")] * 6, ("a", "wh2/9"), round_count=7)
    assert site.take_events() == []
    assert load_model(site.path).emitters == ("wh2/1", "wh2/2")


@pytest.mark.parametrize("claimed_id", ["unknown", "unknown-1", "a\x1b[2J", "x" * 201, " "])
def test_an_id_that_is_no_valid_name_is_not_enrolled(empty_site, claimed_id):
    empty_site.send(("a", claimed_id), round_count=4)
    assert empty_site.live_model.model.emitters == ()


def test_an_emitter_keeps_its_name_and_its_ids_after_a_battery_change(site):
    site.live_model.rename("wh2/1", "kitchen")
    verdicts = site.send(("a", "wh2/77"), ("b", "wh2/2"), round_count=4)[::2]
    assert get_ids(verdicts) == ["kitchen"] * 4
    assert [verdict.claimed_emitter for verdict in verdicts] == [None, None, "kitchen", "kitchen"]
    assert site.events[0].previous_id == "wh2/1"
    assert site.take_events() == [("id_changed", "kitchen", "wh2/77")]
    records = {record.emitter_id: record.claimed_ids for record in load_model(site.path).id_records}
    assert records == {"kitchen": ("wh2/1", "wh2/77"), "wh2/2": ("wh2/2",)}
    with pytest.raises(FseiError, match="its emitter is 'kitchen'"):
        load_model(site.path).rename("wh2/77", "shed")


def test_another_unit_may_draw_an_id_that_was_given_up(site):
    site.send(("a", "wh2/77"), ("b", "wh2/2"), round_count=3)
    site.take_events()
    assert get_ids(site.send(("c", "wh2/1"), round_count=4))[-1] == "wh2/1 (2)"
    assert site.take_events() == [("new_emitter", "wh2/1 (2)", "wh2/1")]


@pytest.mark.parametrize("is_restarted", [False, True])
def test_repeats_within_the_report_interval_are_no_change_of_id(site, is_restarted):
    if is_restarted:
        site.live_model.save_on_stop()
        site.restart(learn=True)
    site.send(("twin", "wh2/77"), round_count=4, interval=1)
    assert site.take_events() == []


def test_units_that_cannot_be_told_apart_get_no_name_and_no_alarm(site):
    verdicts = site.send(("twin", "wh2/77"), ("a", "wh2/1"), round_count=10)
    assert site.take_events() == [("new_emitter", "wh2/77", "wh2/77")]
    assert set(get_ids(verdicts[2::2])) == {"unknown"}
    assert [verdict.claimed_emitter for verdict in verdicts[-2:]] == ["wh2/77", "wh2/1"]


def test_another_device_model_is_never_a_change_of_id(site):
    verdicts = site.send(("twin", "other/1"), round_count=5)
    assert set(get_ids(verdicts)) == {"unknown"}
    assert site.take_events() == [("new_emitter", "other/1", "other/1")]


@pytest.mark.parametrize(
    ("radio", "suspect", "burst_count"), [("b", "wh2/2", 2), ("far", "unknown-3", 3), ("c", "unknown-3", 3)]
)
def test_a_spoof_is_reported_once_and_moves_no_template(site, radio, suspect, burst_count):
    site.live_model.save()
    gallery = site.live_model.model.signal_classes[0].gallery
    verdicts = site.send((radio, "wh2/1"), round_count=burst_count)
    assert [(event.event, event.emitter_id, event.suspect) for event in site.events] == [
        ("spoof_suspected", "wh2/1", suspect)
    ]
    verdicts += site.send((radio, "wh2/1"), round_count=70)
    assert len(site.events) == 1
    assert not any(verdict.verified for verdict in verdicts)
    assert radio == "c" or not any(verdict.claimed_emitter for verdict in verdicts)
    site.live_model.save()
    np.testing.assert_equal(load_model(site.path).signal_classes[0].gallery.features.values, gallery.features.values)
    assert site.send(("a", "wh2/1"))[0].verified


def test_falsely_rejected_bursts_are_no_spoof(site, monkeypatch):
    monkeypatch.setattr(type(site.live_model.model.signal_classes[0].backend), "get_threshold", lambda *_: 0.0)
    verdicts = site.send(("a", "wh2/1"), round_count=8)
    assert {(verdict.reason, verdict.claimed_emitter) for verdict in verdicts} == {("no_match", None)}
    assert site.take_events() == []


def test_drift_is_stored_and_survives_a_restart(site):
    drifted_radios = [replace(RADIOS["a"], oscillator_ppm=RADIOS["a"].oscillator_ppm - step / 4) for step in range(130)]
    site.send(*[(radio, "wh2/1") for radio in drifted_radios])
    site.live_model.save_on_stop()
    assert site.take_events() == []
    site.restart()
    assert site.send((drifted_radios[-1], "wh2/1"))[0].verified


def test_without_learning_the_file_stays_and_a_new_id_is_not_enrolled(site):
    content = site.path.read_bytes()
    site.restart()
    site.send(("a", "wh2/1"), ("c", "wh2/3"), round_count=3)
    site.send(("a", "wh2/77"), ("c", "wh2/3"), round_count=3)
    site.live_model.save_on_stop()
    assert site.take_events() == [("id_changed", "wh2/1", "wh2/77")]
    assert site.path.read_bytes() == content


def test_clusters_keep_their_ids_across_a_restart(site):
    cluster_ids = [verdict.cluster_id for verdict in site.send(("c", None), ("d", None), ("a", None), round_count=3)]
    assert cluster_ids == ["unknown-3", "unknown-4", None] * 3
    site.restart(autosave=True)
    assert [verdict.cluster_id for verdict in site.send(("d", None), ("c", None))] == ["unknown-4", "unknown-3"]


def test_another_process_names_a_cluster_and_renames_an_emitter(site, run_cli):
    site.send(("c", None), ("d", None), round_count=3)
    run_cli("rename", site.path, "unknown-3", "shed")
    run_cli("rename", site.path, "wh2/1", "kitchen")
    assert get_ids(site.send(("c", None), ("a", "wh2/1"))) == ["shed", "kitchen"]
    site.live_model.save_on_stop()
    model = load_model(site.path)
    assert (model.emitters, model.cluster_ids) == (("kitchen", "wh2/2", "shed"), ("unknown-4",))
    assert "wh2/1" in run_cli("inspect", site.path).out
    assert (
        "has no cluster unknown-3, only unknown-4" in run_cli("rename", site.path, "unknown-3", "x", fails=True).error
    )


def test_a_named_cluster_gets_the_id_that_it_sends(site):
    site.send(("c", None), round_count=3)
    site.live_model.rename("unknown-3", "shed")
    assert site.take_events() == [("new_emitter", "shed", None)]
    assert site.send(("c", "wh2/3"), round_count=4)[-1].verified
    assert site.take_events() == []


def test_a_cluster_of_another_waveform_adds_its_signal_class(site):
    rng = np.random.default_rng(0)
    meta = {"sample_rate": SAMPLE_RATE, "center_frequency": CENTER_FREQUENCY}
    radio = replace(RADIOS["c"], oscillator_ppm=3)
    bursts = [Burst(simulate_burst("qpsk", radio, rng, snr_db=25).astype(np.complex64), meta) for _ in range(5)]
    verdicts = site.classify(bursts[:4])
    assert {(verdict.reason, verdict.cluster_id) for verdict in verdicts} == {("other_signal_class", "unknown-3")}
    model = load_model(site.path)
    model.rename("unknown-3", "modem")
    verdict = model.identify(bursts[4:])[0]
    assert (verdict.emitter_id, verdict.signal_class) == ("modem", "psk")


def test_single_bursts_cannot_displace_a_cluster_or_exhaust_the_numbers(site, monkeypatch):
    monkeypatch.setattr(unknown_clusters, "MAX_SINGLETON_COUNT", 2)
    cluster_id = site.send(("c", None), round_count=2)[0].cluster_id
    passing_radios = [replace(RADIOS["d"], oscillator_ppm=-25 * index) for index in range(1, 9)]
    assert len({verdict.cluster_id for verdict in site.send(*[(radio, None) for radio in passing_radios])}) == 2
    assert site.send(("c", None))[0].cluster_id == cluster_id


def test_an_empty_model_opens_but_identifies_only_while_learning(empty_site, run_cli):
    assert "No emitter is enrolled yet" in run_cli("inspect", empty_site.path).out
    with pytest.raises(FseiError, match="has no emitters yet"):
        LiveModel(empty_site.path)


def test_a_damaged_or_deleted_file_loses_nothing(site):
    model = load_model(site.path)
    site.path.write_bytes(b"damaged")
    assert get_ids(site.send(("c", "wh2/3"), round_count=4))[-1] == "wh2/3"
    assert site.path.read_bytes() == b"damaged"
    save_model(model, site.path)
    site.live_model.save_on_stop()
    os.remove(site.path)
    site.send(("d", "wh2/4"), round_count=3)
    site.live_model.save_on_stop()
    assert load_model(site.path).emitters == ("wh2/1", "wh2/2", "wh2/3", "wh2/4")


def test_label_with_a_model_clusters_only_the_unknown_bursts(site, run_cli, tmp_path):
    simulate_sensor_stream([(RADIOS[radio], 1) for radio in "acbd" * 3]).tofile(tmp_path / "air_433.92M_250k.cf32")
    table = run_cli("label", "air_433.92M_250k.cf32", "--model", site.path, "-o", "sorted").out
    rows = [line.split()[:2] for line in table.splitlines()[1:5]]
    assert rows == [["emitter01", "3"], ["emitter02", "3"], ["wh2/1", "3"], ["wh2/2", "3"]]


def test_merging_two_emitters_keeps_the_bursts_and_the_ids_of_both(site, run_cli):
    assert "--merge" in run_cli("rename", site.path, "wh2/2", "wh2/1", fails=True).error
    run_cli("rename", site.path, "wh2/2", "wh2/1", "--merge")
    assert [record.claimed_ids for record in load_model(site.path).id_records] == [("wh2/1", "wh2/2")]
    verdicts = site.send(("a", None), ("b", "wh2/2"))
    assert get_ids(verdicts) == ["wh2/1"] * 2
    assert verdicts[1].verified


def test_a_clipped_burst_keeps_a_claim_that_it_fits_and_raises_no_alarm(site):
    bursts = [site.make_burst(radio, "wh2/1", 20) for radio in ("a", "far", "far", "far")]
    clipped = [Burst(burst.iq.view(np.float32).clip(-0.47, 0.47).view(np.complex64), burst.meta) for burst in bursts]
    verdicts = site.classify(clipped)
    assert {verdict.reason for verdict in verdicts} == {"clipped"}
    assert [verdict.claimed_emitter for verdict in verdicts] == ["wh2/1", None, None, None]
    assert site.take_events() == []


def test_many_lookalikes_are_learned_at_once_without_a_false_alarm(empty_site):
    rng = np.random.default_rng(0)
    radios = [replace(RADIOS["a"], oscillator_ppm=ppm) for ppm in rng.uniform(-240, 240, 40)]
    empty_site.send(*[(radio, f"wh2/{index}") for index, radio in enumerate(radios)], round_count=7, interval=1)
    assert [event for event, _, _ in empty_site.take_events()] == ["new_emitter"] * len(radios)
    carriers = empty_site.live_model.model.signal_classes[0].gallery.features.values[:, 0]
    expected = 1e-6 * CENTER_FREQUENCY * np.array([radio.oscillator_ppm for radio in radios])
    assert np.abs(carriers[:, None] - expected).min(1).max() < 100


def test_a_rare_misdecode_as_another_protocol_is_not_enrolled(site):
    verdicts = site.send(("a", "nexus/9"), *[("a", "wh2/1")] * 12, round_count=6)
    assert site.take_events() == []
    assert verdicts[-1].emitter_id == "wh2/1"


def test_clipped_bursts_after_a_battery_change_add_no_second_emitter(site):
    bursts = [site.make_burst("a", "wh2/77", 40) for _ in range(6)]
    site.classify([Burst(burst.iq.view("f4").clip(-0.2, 0.2).view("c8"), burst.meta) for burst in bursts])
    assert site.take_events() == []
    site.send(("a", "wh2/77"), round_count=4, interval=40)
    assert site.take_events() == [("id_changed", "wh2/1", "wh2/77")]


def test_a_rename_during_a_change_of_id_only_delays_it(site, run_cli):
    site.send(("a", "wh2/77"), ("b", "wh2/2"), round_count=2)
    run_cli("rename", site.path, "wh2/1", "kitchen")
    site.send(("a", "wh2/77"), ("b", "wh2/2"), round_count=3)
    assert site.take_events() == [("id_changed", "kitchen", "wh2/77")]


def test_lookalikes_that_repeat_their_packets_become_two_emitters(empty_site):
    for _ in range(4):
        for pair in (("a", "wh2/1"), ("twin", "wh2/2")):
            empty_site.time += 26
            empty_site.send(pair, round_count=4, interval=1)
    assert empty_site.take_events() == [("new_emitter", "wh2/1", "wh2/1"), ("new_emitter", "wh2/2", "wh2/2")]


def test_tracked_drift_follows_a_rename(site):
    site.restart()
    radios = [replace(RADIOS["a"], oscillator_ppm=RADIOS["a"].oscillator_ppm + step / 2) for step in range(60)]
    site.send(*[(radio, None) for radio in radios])
    site.live_model.rename("wh2/1", "kitchen")
    assert get_ids(site.send((radios[-1], None))) == ["kitchen"]


def test_the_clock_runs_while_receivers_alternate():
    clock = StreamClock()
    metadata = [{"receiver": name, "rx_time": (origin + step, 0.0)} for step in (0, 10, 20) for name, origin in ORIGINS]
    assert [clock.advance(meta) for meta in metadata] == [0, 0, 10, 10, 20, 20]


def test_two_alternating_suspects_are_reported_once_each(site):
    site.send(("d", "wh2/4"), round_count=4)
    site.take_events()
    site.send(("b", "wh2/1"), ("d", "wh2/1"), round_count=8)
    assert sorted(event.suspect for event in site.events) == ["wh2/2", "wh2/4"]


def test_a_read_only_model_is_not_replaced(site):
    site.path.chmod(0o444)
    content = site.path.read_bytes()
    site.restart(autosave=True)
    site.send(("c", None), round_count=3)
    site.live_model.save_on_stop()
    assert site.path.read_bytes() == content
    with pytest.raises(FseiError, match="read-only"):
        site.restart(learn=True)


def test_a_locked_file_delays_only_the_save(site):
    with lock_model_file(site.path):
        assert get_ids(site.send(("c", "wh2/3"), round_count=4))[-1] == "wh2/3"
    site.live_model.save_on_stop()
    assert "wh2/3" in load_model(site.path).emitters


def test_a_failed_final_save_is_an_error(site):
    site.path.write_bytes(b"damaged")
    site.send(("c", "wh2/3"), round_count=3)
    with pytest.raises(FseiError, match="were not saved.*damaged"):
        site.live_model.save_on_stop()


def test_a_model_that_is_retrained_with_an_encoder_starts_new_clusters(model_path, get_model_path, dataset_directory):
    bursts = [example.burst for example in load_dataset(dataset_directory / "strangers").examples]
    site = Site(model_path, autosave=True)
    site.classify(bursts)
    shutil.copy(get_model_path("hda-dml"), model_path)
    site.classify(bursts)
    site.live_model.save_on_stop()
    model = load_model(model_path)
    assert model.has_encoder
    assert all(stored.gallery.features.embeddings.size for stored in model.clusters)


def test_a_cluster_id_is_no_name(site):
    site.send(("c", None), round_count=3)
    for give_name in (
        lambda name: site.live_model.rename("unknown-3", name),
        lambda name: site.live_model.enroll_next(name, 1),
    ):
        with pytest.raises(FseiError, match="reserved for clusters"):
            give_name("unknown-9")
