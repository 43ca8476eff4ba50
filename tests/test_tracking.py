"""The tracker, on transmitters that differ in their carriers alone, so that nothing else can decide."""

from dataclasses import replace

import numpy as np
import pytest

from fsei_core import Burst, load_model, save_model
from fsei_core.tracking.claims import ClaimPool
from fsei_core.tracking.live_model import LiveModel
from fsei_core.tracking.receiver_offset import MAX_TRANSMITTER_COUNT
from fsei_training.data.dataset import Dataset
from fsei_training.data.examples import Example
from fsei_training.pipeline import fit_model
from fsei_training.recipe import Recipe
from fsei_training.simulation.radios import Radio, simulate_burst

CENTER_FREQUENCY = 433.92e6
OSCILLATORS_PPM = {"a": -27, "b": -16, "c": -2, "d": 6, "e": 24, "f": 41}
NEWCOMER_PPM = 65


def make_burst(rng, oscillator_ppm, **meta):
    iq = simulate_burst("qpsk", Radio(oscillator_ppm=oscillator_ppm + rng.normal(0, 0.2)), rng, snr_db=25)
    return Burst(iq.astype(np.complex64), {"sample_rate": 1e6, "center_frequency": CENTER_FREQUENCY} | meta)


def train_model(receiver_offsets_ppm):
    rng = np.random.default_rng(0)
    examples = [
        Example(make_burst(rng, ppm + offset, receiver=receiver), name, f"{receiver}{run}")
        for name, ppm in OSCILLATORS_PPM.items()
        for receiver, offset in receiver_offsets_ppm.items()
        for run in range(4)
    ]
    return fit_model(Dataset(examples), Recipe("physical"))


@pytest.fixture(scope="module")
def model():
    return train_model({"roof": 0})


def make_traffic(offset_ppm, round_count, **meta):
    rng = np.random.default_rng(1)
    names = list(OSCILLATORS_PPM) * round_count
    return names, [make_burst(rng, OSCILLATORS_PPM[name] + offset_ppm, **meta) for name in names]


def get_ids(verdicts):
    return [verdict.emitter_id for verdict in verdicts]


@pytest.mark.parametrize("offset_ppm", [-30, 11, 55])
def test_a_new_receivers_offset_is_found_and_no_name_is_wrong_meanwhile(model, offset_ppm):
    names, bursts = make_traffic(offset_ppm, 4, receiver="cellar")
    ids = get_ids(model.create_tracker().identify(bursts))
    assert all(actual in (expected, "unknown") for actual, expected in zip(ids, names, strict=True))
    assert ids[0] == "unknown"
    assert np.mean(np.equal(ids[12:], names[12:])) > 0.9


def test_without_a_tracker_a_new_receiver_gets_no_name(model):
    _, bursts = make_traffic(11, 1, receiver="cellar")
    assert set(get_ids(model.identify(bursts))) == {"unknown"}


def test_receivers_are_tracked_separately(model):
    names, roof_bursts = make_traffic(0, 4, receiver="roof")
    _, cellar_bursts = make_traffic(-30, 4, receiver="cellar")
    interleaved = [burst for pair in zip(roof_bursts, cellar_bursts, strict=True) for burst in pair]
    verdicts = model.create_tracker().identify(interleaved)
    assert [verdict.best_match for verdict in verdicts[24:]] == list(np.repeat(names[12:], 2))


def test_enrollment_through_two_receivers_gives_one_template_each():
    model = train_model({"roof": 0, "cellar": 14})
    backend = model.signal_classes[0].backend
    assert len(backend.templates.weights) == len(OSCILLATORS_PPM)
    assert backend.receiver_offsets == pytest.approx([0, 14e-6 * CENTER_FREQUENCY], abs=100)
    names, bursts = make_traffic(14, 1, receiver="cellar")
    assert [verdict.best_match for verdict in model.identify(bursts)] == names


def test_a_persistent_stranger_does_not_move_the_offset(model):
    rng = np.random.default_rng(2)
    tracker = model.create_tracker()
    assert set(get_ids(tracker.identify([make_burst(rng, 15) for _ in range(60)]))) == {"unknown"}
    names, bursts = make_traffic(0, 1)
    assert [verdict.best_match for verdict in tracker.identify(bursts)] == names


def test_slow_drift_is_followed_and_the_model_is_unchanged(model):
    rng = np.random.default_rng(3)
    tracker = model.create_tracker()
    tracker.identify(make_traffic(0, 2)[1])
    drifting = [make_burst(rng, OSCILLATORS_PPM["f"] + step / 4) for step in range(60)]
    assert np.mean(np.equal(get_ids(tracker.identify(drifting)), "f")) > 0.9
    assert get_ids(model.identify(drifting[-1:])) == ["unknown"]
    assert get_ids(tracker.identify([make_burst(rng, OSCILLATORS_PPM["f"])])) == ["f"]


def test_a_claims_history_strengthens_support_but_cannot_outvote_a_contradiction():
    pool = ClaimPool()
    confidences = [pool.add_burst("a", 0.8) for _ in range(5)]
    assert confidences[0] == pytest.approx(0.8)
    assert confidences[-1] > 0.95
    assert pool.add_burst("b", 0.8) == pytest.approx(0.8)
    assert pool.add_burst("a", 0.2) <= 0.2
    assert pool.add_burst("b", 0) < 1e-3
    assert pool.add_burst("b", 0.99) == pytest.approx(0.99)


def test_many_unrelated_transmitters_do_not_move_the_offset(model):
    rng = np.random.default_rng(8)
    tracker = model.create_tracker()
    tracker.identify([make_burst(rng, 300 + 3 * index) for index in range(2 * MAX_TRANSMITTER_COUNT)])
    names, bursts = make_traffic(0, 1)
    assert [verdict.best_match for verdict in tracker.identify(bursts)] == names


@pytest.mark.parametrize("thread_count", [1, 3])
def test_batches_and_threads_do_not_change_the_verdicts(model, thread_count):
    _, roof_bursts = make_traffic(0, 12, receiver="roof")
    _, cellar_bursts = make_traffic(-30, 12, receiver="cellar")
    bursts = [burst for pair in zip(roof_bursts, cellar_bursts, strict=True) for burst in pair]
    bursts[40].meta["claimed_id"] = "a"
    tracker = model.create_tracker()
    expected = [tracker.identify([burst])[0] for burst in bursts]
    assert replace(model, threads=thread_count).create_tracker().identify(bursts) == expected


@pytest.fixture
def live_model(model, tmp_path):
    save_model(model, tmp_path / "site.fsei")
    return LiveModel(tmp_path / "site.fsei")


def classify_live(live_model, bursts):
    return get_ids(live_model.classify_batch(list(live_model.prepare_stream(bursts))))


@pytest.mark.parametrize("receiver", ["roof", "cellar"])
@pytest.mark.parametrize("offset_ppm", [3, 11])
def test_a_live_enrollment_keeps_the_receivers_offset_out_of_the_model(live_model, receiver, offset_ppm):
    rng = np.random.default_rng(4)
    names, bursts = make_traffic(offset_ppm, 4, receiver=receiver)
    newcomer_bursts = [make_burst(rng, NEWCOMER_PPM + offset_ppm, receiver=receiver) for _ in range(8)]
    classify_live(live_model, bursts)
    live_model.enroll_next("g", 5)
    classify_live(live_model, newcomer_bursts[:5])
    live_model.save()
    assert classify_live(live_model, [*bursts[:6], *newcomer_bursts[5:]]) == [*names[:6], "g", "g", "g"]
    assert get_ids(load_model(live_model.path).identify([make_burst(rng, NEWCOMER_PPM)])) == ["g"]


def test_a_receiver_that_shares_no_emitter_stays_new(live_model):
    rng = np.random.default_rng(5)
    model = live_model.model
    model.enroll("g", [make_burst(rng, NEWCOMER_PPM + 11, receiver="cellar") for _ in range(4)])
    assert set(get_ids(model.identify(make_traffic(11, 1, receiver="cellar")[1]))) == {"unknown"}
    names, bursts = make_traffic(0, 1)
    assert [verdict.best_match for verdict in model.identify(bursts)] == names


@pytest.mark.parametrize("interrupt", [LiveModel.save_on_stop, lambda live_model: live_model.enroll_next("h", 9)])
def test_an_interrupted_enrollment_keeps_its_bursts_and_takes_no_others(live_model, interrupt):
    rng = np.random.default_rng(6)
    live_model.enroll_next("g", 5)
    classify_live(live_model, [make_burst(rng, NEWCOMER_PPM) for _ in range(4)])
    interrupt(live_model)
    classify_live(live_model, [make_burst(rng, -NEWCOMER_PPM)])
    live_model.save_on_stop()
    bursts = [make_burst(rng, NEWCOMER_PPM), make_burst(rng, -NEWCOMER_PPM)]
    assert get_ids(load_model(live_model.path).identify(bursts)) == ["g", "unknown"]


@pytest.mark.parametrize(("rx_time", "expected"), [((1_700_000_000, 0.5), 1.7e9 + 0.5), (1.7e9, 1.7e9), (None, np.nan)])
def test_enrollment_stores_the_time(live_model, rx_time, expected):
    live_model.model.enroll("g", [make_burst(np.random.default_rng(7), NEWCOMER_PPM, rx_time=rx_time)])
    np.testing.assert_equal(live_model.model.signal_classes[0].gallery.times[-1], expected)
