import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsei_core import FseiError, icvmd, vmd
from fsei_training.simulation import hammerstein
from signals import make_noise, make_tone

SIGNAL_LENGTHS = st.integers(1, 700)


def make_two_tone_signal(length, seed=0):
    """Return the sum of two tones, a DC offset and noise."""
    return make_tone(length, 0.05) + 0.5 * make_tone(length, -0.21) + 0.3 + make_noise(length, 0.2, seed)


@pytest.mark.parametrize("tau", [0, 0.3])
def test_vmd_matches_vmdpy(tau):
    vmdpy = pytest.importorskip("vmdpy")
    signal = make_two_tone_signal(1000).real.astype(float) + 0.3 * make_tone(1000, 0.37).real
    expected_modes, _, frequencies_by_iteration = vmdpy.VMD(signal, 2000, tau, 4, 0, 1, 1e-7)
    actual = vmd(signal, 4, 2000, tau, tol=0, max_iter=len(frequencies_by_iteration) - 1)
    np.testing.assert_allclose(actual.center_freqs, frequencies_by_iteration[-1], atol=1e-3)
    assert np.linalg.norm(actual.modes - expected_modes) < 1e-3 * np.linalg.norm(expected_modes)


def test_dual_ascent_reduces_reconstruction_error():
    signal = make_two_tone_signal(500).real

    def compute_reconstruction_error(tau):
        return np.linalg.norm(vmd(signal, 4, 200, tau, tol=0).modes.sum(axis=0) - signal)

    assert compute_reconstruction_error(tau=2) < compute_reconstruction_error(tau=0) / 10


@given(SIGNAL_LENGTHS, st.integers(1, 7), st.booleans(), st.sampled_from([(), ((0.1, 0.2), (-0.5, -0.4))]))
def test_components_sum_to_input_at_any_length(length, n_modes, use_cvmd, special_bands):
    iq = make_two_tone_signal(length)
    result = icvmd(iq, (n_modes, 3), plain=use_cvmd, special_bands=special_bands)
    assert result.modes.shape == (n_modes + 3, length)
    assert vmd(iq.real, n_modes, 2000).modes.shape == (n_modes, length)
    reconstruction = result.dc + result.signal + result.feature + result.special.sum(axis=0) + result.residual
    np.testing.assert_allclose(reconstruction, iq, atol=1e-4)


@given(SIGNAL_LENGTHS)
def test_zero_input_yields_zero_modes_and_finite_frequencies(length):
    icvmd_result = icvmd(np.zeros(length, complex))
    vmd_result = vmd(np.zeros(length), 3, 2000)
    assert not icvmd_result.parts.any()
    for result in (icvmd_result, vmd_result):
        assert not result.modes.any()
        assert np.isfinite(result.center_freqs).all()


@given(st.floats(-12, 12), st.integers(0, 99))
def test_output_scales_linearly_with_input_gain(exponent, seed):
    iq = make_two_tone_signal(512, seed)
    gain = 10**exponent
    np.testing.assert_allclose(icvmd(iq * gain).signal / gain, icvmd(iq).signal, atol=0.02)
    np.testing.assert_allclose(vmd(iq.real * gain, 3, 2000).modes / gain, vmd(iq.real, 3, 2000).modes, atol=0.02)


@given(st.integers(20, 450))
def test_tones_at_opposite_frequencies_are_separated(cycle_count):
    length = 1000
    frequency = cycle_count / length
    dc_offset = 2
    positive_tone = make_tone(length, frequency)
    negative_tone = 0.5 * make_tone(length, -frequency)
    result = icvmd(positive_tone + negative_tone + dc_offset, n_modes=1)
    np.testing.assert_allclose(result.center_freqs, [-frequency, frequency], atol=1e-4)
    np.testing.assert_allclose(result.modes, [negative_tone, positive_tone], atol=0.01)
    assert result.dc == pytest.approx(dc_offset, abs=1e-4)


def test_batch_result_matches_per_signal_results():
    batch = np.array([make_two_tone_signal(301, seed) for seed in range(3)])
    expected_components = [icvmd(iq).parts for iq in batch]
    np.testing.assert_allclose(icvmd(batch).parts, expected_components, atol=1e-3)
    expected_modes = [vmd(signal, 3, 500).modes for signal in batch.real]
    np.testing.assert_allclose(vmd(batch.real, 3, 500).modes, expected_modes, atol=1e-3)


def test_peak_memory_is_proportional_to_output_size():
    n_modes = 8
    signal = make_two_tone_signal(50_000).real
    vmd(signal[:10], 1, 1)  # Exclude first-call allocations from the measurement.
    tracemalloc.start()
    vmd(signal, n_modes, 2000, tol=0, max_iter=200)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * n_modes * signal.nbytes


def test_signal_component_improves_snr_by_6_db_independently_of_mode_count():
    noisy, clean = hammerstein.generate_signals((0, 0), 60, 4, np.random.default_rng(5))

    def compute_error_powers(iq):
        """Return the mean error power of each of the six modulations."""
        return np.var(iq - clean, axis=1).reshape(-1, 6).mean(axis=0)

    def compute_snr_gains_db(n_modes):
        return 10 * np.log10(compute_error_powers(noisy) / compute_error_powers(icvmd(noisy, n_modes).signal))

    reference_gains_db = compute_snr_gains_db(5)
    assert reference_gains_db.min() > 6
    np.testing.assert_allclose(compute_snr_gains_db(3), reference_gains_db, atol=0.5)
    np.testing.assert_allclose(compute_snr_gains_db(7), reference_gains_db, atol=0.5)


@pytest.mark.parametrize(
    ("decompose", "expected_message"),
    [
        (lambda: vmd([1.0, np.nan], 2, 100), "NaN"),
        (lambda: icvmd([1j, np.inf]), "infinite"),
        (lambda: vmd([1j, 2], 2, 100), "use icvmd"),
        (lambda: vmd([], 2, 100), "shape"),
        (lambda: icvmd([1j], 0), "n_modes"),
        (lambda: icvmd([1j], (1, 2, 3)), r"n_modes must be one value or two, not \(1, 2, 3\)"),
        (lambda: icvmd([1j], alpha=(1, 2, 3)), r"alpha must be one value or two, not \(1, 2, 3\)"),
        (lambda: icvmd([1j], special_bands=((0.1, 0.2),) * 9), "special_bands must have at most 8 bands, not 9"),
        (lambda: vmd(np.broadcast_to(1.0, 2**30), 2, 100), "reduce n_modes or the input size"),
    ],
)
def test_invalid_input_raises_descriptive_error(decompose, expected_message):
    with pytest.raises(FseiError, match=expected_message):
        decompose()
