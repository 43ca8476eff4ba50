from unittest.mock import Mock

import numpy as np
import pmt
import pytest
from gnuradio import fsei

from flowgraphs import get_values, make_pdu, run_messages, run_stream, unpack_pdu
from fsei_core import FseiError, icvmd
from fsei_core.model import analyzer
from signals import make_noise, make_tone

IQ = make_tone(1001, 0.1) + 0.5 * make_tone(1001, -0.3) + make_noise(1001, 0.3)


@pytest.mark.parametrize("output", ["modes", "parts", "signal"])
def test_each_output_matches_the_icvmd_function(output):
    block = fsei.icvmd(output=output, n_modes=(2, 3))
    expected = icvmd(IQ, (2, 3))
    ((metadata, iq),) = map(unpack_pdu, run_messages([pmt.PMT_T, make_pdu(IQ, label="a")], block, output="pdus"))
    np.testing.assert_allclose(iq.reshape(metadata.get("shape", -1)), getattr(expected, output), atol=0.02)
    assert (metadata["label"], block.malformed) == ("a", 1)
    if output == "modes":
        np.testing.assert_allclose(metadata["center_freqs"], expected.center_freqs)


def test_downstream_classifier_reuses_the_decomposition(get_model_path, dataset_directory, monkeypatch):
    model_path = get_model_path("icvmd-sat")
    decompose_spy = Mock(wraps=analyzer.decompose_signal)
    monkeypatch.setattr(analyzer, "decompose_signal", decompose_spy)

    def classify_recordings(*intermediate_blocks):
        return run_stream(
            fsei.recording_source(dataset_directory / "test"),
            fsei.burst_detector(1e6, model_path),
            *intermediate_blocks,
            fsei.classifier(model_path, precision="float32"),
        )

    expected = classify_recordings()
    actual = classify_recordings(fsei.icvmd(model_path))
    assert decompose_spy.call_count == len(expected) + len(actual) == 48
    assert get_values(actual, "emitter_id") == get_values(expected, "emitter_id")
    assert get_values(actual, "confidence") == pytest.approx(get_values(expected, "confidence"), abs=0.01)


def test_settings_that_do_not_match_the_model_are_an_error(get_model_path):
    with pytest.raises(FseiError, match="do not match"):
        fsei.icvmd(get_model_path("icvmd-sat"), n_modes=2)
    with pytest.raises(FseiError, match="no ICVMD settings"):
        fsei.icvmd(get_model_path("physical"))
    classifier = fsei.classifier(get_model_path("icvmd-sat"))
    assert run_messages([make_pdu(IQ)], fsei.icvmd(n_modes=2), classifier) == []
    assert classifier.malformed == 1
