"""The extractors' numerical kernels, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy.signal import resample_poly

from fsei_core.features import least_squares
from fsei_core.features.ofdm.resampling import design_resampling_taps, resample_signal
from fsei_core.features.order_statistics import compute_median
from fsei_core.features.spectrum import compute_periodogram, find_strongest_line


def generate_values(*shape):
    rng = np.random.default_rng(shape)
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


@pytest.mark.parametrize("complex_count", [0, 3, 5])
def test_least_squares_equals_the_real_valued_solution(complex_count):
    rows = generate_values(6, 40)
    mask = np.arange(40) % 3 > 0
    gram = least_squares.compute_gram_matrix(rows, mask)
    factor = gram[:-1]
    assert least_squares.factor_cholesky(factor, complex_count)
    parameters = least_squares.solve_normal_equations(factor, gram[-1, :-1].conj(), complex_count)
    variances = [least_squares.compute_parameter_variance(factor, index, complex_count) for index in range(5)]

    real_rows = np.ascontiguousarray(np.vstack((rows[:-1], 1j * rows[:complex_count], rows[-1:]))[:, mask]).view(float)
    covariance = np.linalg.inv(real_rows[:-1] @ real_rows[:-1].T)
    expected = covariance @ real_rows[:-1] @ real_rows[-1]
    assert parameters == pytest.approx(expected[:5] + 1j * np.pad(expected[5:], (0, 5 - complex_count)))
    assert variances == pytest.approx(covariance.diagonal()[:5])


def test_cholesky_rejects_a_singular_matrix():
    assert not least_squares.factor_cholesky(np.ones((2, 2), complex), 2)


@pytest.mark.parametrize(("sample_count", "size"), [(1, 2), (64, 128), (300, 1024)])
def test_periodogram_equals_numpy(sample_count, size):
    values = generate_values(sample_count).astype(np.complex64)
    expected = np.abs(np.fft.fft(values, size)) ** 2
    assert compute_periodogram(values) == pytest.approx(expected, abs=1e-5 * float(expected.max()))


@pytest.mark.parametrize("frequency", [-0.499, -0.0004, 0.2345])
def test_finds_a_line_between_bins(frequency):
    tone = np.exp(2j * np.pi * frequency * np.arange(221)).astype(np.complex64)
    assert find_strongest_line(tone) == pytest.approx(frequency, abs=0.03 / len(tone))


@pytest.mark.parametrize("value_count", [1, 2, 7, 100, 101])
def test_median_equals_numpy(value_count):
    values = generate_values(value_count).real.round(1)
    assert compute_median(values.copy()) == np.median(values)


@pytest.mark.parametrize(("interpolation", "decimation"), [(8, 5), (1, 4), (125, 192)])
def test_resampling_equals_scipy(interpolation, decimation):
    iq = generate_values(301).astype(np.complex64)
    actual = resample_signal(iq, design_resampling_taps(interpolation, decimation), interpolation, decimation)
    assert actual == pytest.approx(resample_poly(iq, interpolation, decimation), abs=1e-5)
