import gc

import numpy as np
import pmt
import pytest
from gnuradio import blocks, fsei, gr, pdu
from hypothesis import given
from hypothesis import strategies as st

from flowgraphs import get_stored_messages, get_values, make_pdu, make_tag, run_messages, run_stream, unpack_pdu
from fsei_core import FseiError, load_model
from fsei_training.data.dataset import load_dataset

MALFORMED_MESSAGES = [
    pmt.PMT_NIL,
    pmt.intern("text"),
    pmt.cons(pmt.make_dict(), pmt.PMT_NIL),
    pmt.cons(pmt.from_long(3), pmt.make_c32vector(9, 1j)),
    pmt.cons(pmt.make_dict(), pmt.make_u8vector(9, 1)),
    pmt.cons(pmt.make_dict(), pmt.make_c32vector(0, 1j)),
    make_pdu([1j, np.nan]),
    make_pdu([1j], sample_rate="fast"),
    make_pdu([1j], sample_rate=-1.0),
    make_pdu([1j], center_frequency=2.4e9),
]


@pytest.fixture(scope="module")
def pdus(query_examples):
    return [make_pdu(example.burst.iq) for example in query_examples]


def test_batch_verdicts_match_the_python_api(get_model_path, query_examples, pdus):
    messages = run_messages(pdus * 4, fsei.classifier(get_model_path("fusion"), precision="float32"))
    bursts = [example.burst for example in query_examples]
    expected = load_model(get_model_path("fusion"), precision="float32").identify(bursts * 4)
    assert get_values(messages, "emitter_id") == [verdict.emitter_id for verdict in expected]
    assert get_values(messages, "confidence") == pytest.approx([verdict.confidence for verdict in expected], abs=1e-3)


def test_metadata_of_other_modules_passes_through_unchanged(model_path, query_examples):
    meta = {"burst_id": 7, "center_frequency": 433.92e6, "sample_rate": 1e6, "start_time": 1.5, "claimed_id": "radio01"}
    (message,) = run_messages(
        [make_pdu(query_examples[0].burst.iq, **meta)], fsei.classifier(model_path), output="pdus"
    )
    actual, iq = unpack_pdu(message)
    assert actual.pop("confidence") > 0.9
    assert actual.pop("claim_confidence") > 0.9
    assert actual.pop("claimed_emitter") == "radio01"
    assert actual.pop("time") > 1.7e9
    assert actual.pop("carrier_frequency") == pytest.approx(433.92e6, rel=21e-6)
    verdict = {"emitter_id": "radio01", "best_match": "radio01", "known": True, "verified": True, "signal_class": "psk"}
    assert actual == meta | verdict
    np.testing.assert_array_equal(iq, query_examples[0].burst.iq)


def test_pdus_from_tags_to_pdu(model_path, query_examples):
    iq = query_examples[-1].burst.iq
    tags = make_tag(0, "SOB", pmt.PMT_T), make_tag(len(iq), "EOB", pmt.PMT_T)
    tags_to_pdu = pdu.tags_to_pdu_c(pmt.intern("SOB"), pmt.intern("EOB"), 9999, 1e6, [], False, 0, 0.0)
    source = blocks.vector_source_c([*iq.tolist(), *[0] * 100], tags=tags)
    (verdict,) = map(pmt.to_python, run_stream(source, tags_to_pdu, fsei.classifier(model_path)))
    assert (verdict["emitter_id"], verdict["pdu_num"], verdict["rx_time"]) == ("radio03", 0, (0, 0.0))


def test_ten_thousand_malformed_pdus_are_counted_and_no_valid_pdu_is_lost(model_path, query_examples, pdus):
    classifier = fsei.classifier(model_path)
    messages = run_messages(
        [message for valid_pdu in pdus[:20] for message in (*MALFORMED_MESSAGES * 50, valid_pdu)], classifier
    )
    assert get_values(messages, "best_match") == [example.label for example in query_examples[:20]]
    assert classifier.malformed == 10_000


METADATA_KEYS = st.sampled_from(
    ["sample_rate", "center_frequency", "rx_time", "claimed_id", "label", "parts", "known", "x"]
)
SCALARS = st.none() | st.booleans() | st.floats() | st.integers(-(2**62), 2**62) | st.text("aé<") | st.complex_numbers()


@given(
    st.lists(
        st.dictionaries(METADATA_KEYS, SCALARS | st.tuples(SCALARS, SCALARS) | st.dictionaries(METADATA_KEYS, SCALARS)),
        max_size=8,
    )
)
def test_any_metadata_is_classified_or_counted(get_model_path, pdus, metadata):
    classifier = fsei.classifier(get_model_path("physical"))
    messages = run_messages(
        [*(pmt.cons(pmt.to_pmt(meta), pmt.cdr(pdus[0])) for meta in metadata), pdus[-1]], classifier
    )
    assert len(messages) + classifier.malformed == len(metadata) + 1
    assert get_values(messages[-1:], "emitter_id") == ["radio03"]


def test_a_stale_verdict_in_the_metadata_is_replaced(model_path, query_examples):
    (message,) = run_messages(
        [make_pdu(query_examples[0].burst.iq, emitter_id="old", verified=True)], fsei.classifier(model_path)
    )
    assert pmt.to_python(message)["emitter_id"] == "radio01" and "verified" not in pmt.to_python(message)


@pytest.mark.parametrize("on_overload", ["wait", "drop"])
def test_every_pdu_is_classified_or_counted_as_dropped(model_path, pdus, on_overload):
    classifier = fsei.classifier(model_path, on_overload=on_overload)
    assert len(run_messages(pdus * 25, classifier)) + classifier.dropped == 600
    assert (classifier.dropped > 0) == (on_overload == "drop")


def test_unreferenced_blocks_survive_garbage_collection_and_both_sources_finish(model_path, dataset_directory):
    flowgraph = gr.top_block()
    store = blocks.message_debug()

    def connect_blocks():
        classifier = fsei.classifier(model_path)
        flowgraph.msg_connect(
            fsei.recording_source(dataset_directory / "test/radio01/run01", "pdus"), "pdus", classifier, "pdus"
        )
        detector = fsei.burst_detector(1e6, model_path)
        flowgraph.connect(fsei.recording_source(dataset_directory / "test"), detector)
        flowgraph.msg_connect(detector, "pdus", classifier, "pdus")
        flowgraph.msg_connect(classifier, "ids", store, "store")

    connect_blocks()
    gc.collect()
    flowgraph.run()
    assert len(get_stored_messages(store)) == 26


def test_an_enrollment_by_message_is_saved_on_stop_and_survives_a_failed_reload(model_path, dataset_directory):
    classifier = fsei.classifier(model_path)
    examples = load_dataset(dataset_directory / "strangers").examples[:8]
    pdus = [make_pdu(example.burst.iq) for example in examples]

    def send_command(**entries):
        run_messages([pmt.to_pmt(entries)], classifier, port="control")

    send_command(enroll="new", count=4)
    assert get_values(run_messages(pdus, classifier), "emitter_id") == ["unknown"] * 4 + ["new"] * 4
    assert "new" in load_model(model_path).emitters
    for invalid_command in ({"enroll": "unknown"}, {"false_reject": 7}, {"model_path": "other.fsei"}):
        send_command(**invalid_command)
    model_path.write_bytes(b"damaged")
    send_command(reload=True)
    assert classifier.malformed == 4
    assert get_values(run_messages(pdus[-1:], classifier), "emitter_id") == ["new"]


def test_save_includes_a_pending_enrollment(model_path, dataset_directory):
    classifier = fsei.classifier(model_path)
    examples = load_dataset(dataset_directory / "strangers").examples[:4]
    run_messages([pmt.to_pmt({"enroll": "new", "count": 4, "save": True})], classifier, port="control")
    run_messages([make_pdu(example.burst.iq) for example in examples], classifier)
    assert "new" in load_model(model_path).emitters


def test_the_thresholds_can_be_set(model_path, dataset_directory):
    pdus = [make_pdu(example.burst.iq) for example in load_dataset(dataset_directory / "strangers").examples]
    classifier = fsei.classifier(model_path)
    classifier.set_min_confidence(0)
    classifier.set_false_reject(0.5)
    assert not any(get_values(run_messages(pdus, classifier), "known"))
    classifier = fsei.classifier(model_path)
    classifier.set_min_confidence(0)
    classifier.set_false_reject(0)
    assert all(get_values(run_messages(pdus, classifier), "known"))


def test_a_missing_or_corrupt_model_fails_at_construction(model_path):
    model_path.write_bytes(model_path.read_bytes()[:-9])
    for path in (model_path, model_path.with_name("none.fsei")):
        with pytest.raises(FseiError, match=path.name):
            fsei.classifier(path)


def test_queue_capacity_is_lower_for_long_bursts(model_path):
    classifier = fsei.classifier(model_path, on_overload="drop")
    messages = run_messages([pmt.cons(pmt.make_dict(), pmt.make_c32vector(2**23, 0j))] * 20, classifier)
    assert (len(messages), classifier.dropped) == (5, 15)


def test_a_cluster_is_named_by_message_and_reported_on_the_events_port(model_path, dataset_directory):
    examples = load_dataset(dataset_directory / "strangers").examples
    pdus = [make_pdu(example.burst.iq) for example in examples if example.label == examples[0].label]
    classifier = fsei.classifier(model_path)
    cluster_ids = get_values(run_messages(pdus[:4], classifier), "cluster_id")
    assert cluster_ids == ["unknown-1"] * 4
    command = pmt.to_pmt({"rename": "unknown-1", "to": "shed"})
    classifier._post(pmt.intern("control"), command)
    (event,) = map(pmt.to_python, run_messages([], classifier, output="events"))
    assert (event["event"], event["emitter_id"], event["cluster_id"]) == ("new_emitter", "shed", "unknown-1")
    assert get_values(run_messages(pdus[4:6], fsei.classifier(model_path)), "emitter_id") == ["shed"] * 2
