"""Each waveform is demodulated and decoded here without the simulator's helpers, against published constants."""

import binascii
import zlib
from dataclasses import replace

import numpy as np
import pytest
import sigmf

from fsei_core.dsp.filters import evaluate_root_raised_cosine
from fsei_training.simulation.radios import Radio, simulate_burst
from fsei_training.simulation.scenarios import simulate_scenario
from fsei_training.simulation.waveforms.registry import WAVEFORMS

ADDRESS = 0x1234
IDEAL_RADIO = Radio()
DATA_START = 400  # In samples. The WiFi and single-carrier preambles end before it.
# The sample rate and center frequency of each scenario, in Hz.
TUNINGS = {
    "wifi": (20e6, 2437e6),
    "zigbee": (8e6, 2425e6),
    "ble": (8e6, 2402e6),
    "lora": (250e3, 868.1e6),
    "16qam": (1e6, 433.92e6),
    "mode-s": (20e6, 1090e6),
    "ook": (125e3, 433.92e6),
    "fsk": (250e3, 915e6),
}

# From the worked example in IEEE 802.11a, Annex G.
WIFI_SHORT_TRAINING_START = [0.046 + 0.046j, -0.132 + 0.002j, -0.013 - 0.079j, 0.143 - 0.013j, 0.092, 0.143 - 0.013j]
WIFI_LONG_TRAINING_START = [0.156, -0.005 - 0.120j, 0.040 - 0.111j, 0.097 + 0.083j, 0.021 + 0.028j, 0.060 - 0.088j]
WIFI_LONG_TRAINING_SIGNS = "++--++-+-++++++--++-+-++++0+--++-+-+-----++--+-+-++++"
WIFI_PILOT_POLARITIES = [1, 1, 1, 1, -1, -1, -1, 1, -1, -1, -1, -1]
ZIGBEE_CHIPS = [
    *(0xD9C3522E, 0xED9C3522, 0x2ED9C352, 0x22ED9C35, 0x522ED9C3, 0x3522ED9C, 0xC3522ED9, 0x9C3522ED),
    *(0x8C96077B, 0xB8C96077, 0x7B8C9607, 0x77B8C960, 0x077B8C96, 0x6077B8C9, 0x96077B8C, 0xC96077B8),
]
BLE_CHANNEL_37_WHITENING = bytes.fromhex("8dd257a13da766b0753111489677f8e346e9abd09e5333d8ba98")
LORA_WHITENING = bytes.fromhex("fffefcf8f0e1c2850b172f")


def transmit_packet(waveform_name, radio=IDEAL_RADIO, seed=0):
    """Return a packet's samples, without a channel, and its payload. The seed sets the data and the timing."""
    rng = np.random.default_rng(seed)
    waveform = WAVEFORMS[waveform_name]
    payload = waveform.make_payload(ADDRESS, rng)
    return radio.transmit(payload, rng, waveform), payload


def sample_symbols(values, samples_per_symbol):
    """Return `values` at the center of each symbol."""
    return values[np.arange(samples_per_symbol / 2, len(values), samples_per_symbol).astype(int)]


def compute_frequencies(iq, waveform_name):
    """Return the instantaneous frequency in Hz."""
    return np.angle(iq[1:] * iq[:-1].conj()) / (2 * np.pi) * WAVEFORMS[waveform_name].sample_rate


def measure_pulses(iq, waveform_name):
    """Return the start and the width of each pulse at half amplitude, in µs."""
    amplitudes = np.abs(iq)
    indices = np.flatnonzero(np.diff(amplitudes > 0.5))
    crossings = indices + (0.5 - amplitudes[indices]) / np.diff(amplitudes)[indices]
    starts, stops = (crossings / WAVEFORMS[waveform_name].sample_rate * 1e6).reshape(-1, 2).T
    return starts - starts[0], stops - starts


def pack_bits(bits, bit_order="big"):
    return np.packbits(np.asarray(bits, np.uint8), bitorder=bit_order).tobytes()


def format_bits(bits):
    return "".join(str(int(bit)) for bit in bits)


def compute_remainder(bits, polynomial):
    """Return `bits`, highest power first, modulo `polynomial`. It is zero for a message followed by its CRC."""
    remainder = int(format_bits(bits), 2)
    while remainder.bit_length() >= polynomial.bit_length():
        remainder ^= polynomial << (remainder.bit_length() - polynomial.bit_length())
    return remainder


def equalize_wifi_symbols(iq):
    """Return subcarriers −26 to 26 of each OFDM symbol, equalized by the long training field."""
    subcarriers = np.arange(-26, 27)
    training_values = np.array([{"+": 1, "-": -1, "0": 0}[sign] for sign in WIFI_LONG_TRAINING_SIGNS])
    # Every FFT window starts in the middle of a guard interval.
    training_spectrum = np.fft.fft(iq[184:248])[subcarriers]
    spectra = np.fft.fft(iq[320:].reshape(-1, 80)[:, 8:72])[:, subcarriers]
    return spectra * training_values / training_spectrum


def decode_wifi_bits(levels):
    """Deinterleave `levels` (one row per symbol) and invert the code, with a check of its second output."""
    coded_bit_count = levels.shape[1]
    indices = np.arange(coded_bit_count)
    coded_bits = levels[:, coded_bit_count // 16 * (indices % 16) + indices // 16] > 0
    bits = [0] * 6
    for first_output, second_output in coded_bits.reshape(-1, 2).astype(int).tolist():
        bit = first_output ^ bits[-2] ^ bits[-3] ^ bits[-5] ^ bits[-6]
        assert second_output == bit ^ bits[-1] ^ bits[-2] ^ bits[-3] ^ bits[-6]
        bits.append(bit)
    return np.array(bits[6:])


def demodulate_lora_chirps(chips, reference):
    """Return the peak bin of each chirp in `chips` (one sample per chip) after dechirping by `reference`."""
    return np.abs(np.fft.fft(chips.reshape(-1, 128) * reference.conj())).argmax(axis=1)


def deinterleave_lora_block(values, codeword_count):
    """Return the codewords of one interleaver block, as rows of bits."""
    codewords = np.zeros((codeword_count, len(values)), int)
    for index, value in enumerate(values ^ (values >> 1)):
        for column, bit in enumerate(np.binary_repr(value, codeword_count)):
            codewords[(index - column - 1) % codeword_count, index] = int(bit)
    return codewords


def test_wifi_preamble_matches_the_standard():
    _, payload = transmit_packet("wifi")
    samples = WAVEFORMS["wifi"].encode(payload) * np.sqrt(52) / 64
    np.testing.assert_allclose(samples[16:22], WIFI_SHORT_TRAINING_START, atol=1e-3)
    np.testing.assert_allclose(samples[192:198], WIFI_LONG_TRAINING_START, atol=1e-3)
    np.testing.assert_allclose(samples[[0, 160]], [0.023 + 0.023j, -0.055 + 0.023j], atol=1e-3)
    np.testing.assert_allclose(samples[1:144], samples[17:160], atol=1e-9)
    np.testing.assert_allclose(samples[161:256], samples[225:320], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_wifi_frame_decodes(seed):
    iq, payload = transmit_packet("wifi", seed=seed)
    points = equalize_wifi_symbols(iq)
    pilot_columns = [5, 19, 33, 47]
    np.testing.assert_allclose(points[:, pilot_columns], np.outer(WIFI_PILOT_POLARITIES, [1, 1, 1, -1]), atol=0.02)
    data_points = np.delete(points, [26, *pilot_columns], axis=1)
    np.testing.assert_allclose(np.abs(data_points), 1, atol=0.02)

    signal_bits = decode_wifi_bits(data_points[:1].real)
    assert format_bits(signal_bits[:5]) == "01010"  # 12 Mbit/s, and the reserved bit.
    assert signal_bits[:18].sum() % 2 == 0
    assert not signal_bits[18:].any()
    byte_count = int(format_bits(signal_bits[5:17][::-1]), 2)

    scrambled_bits = decode_wifi_bits(np.ascontiguousarray(data_points[1:]).view(float))
    scrambler_bits = scrambled_bits[:7].tolist()  # The SERVICE field starts with zeros.
    assert any(scrambler_bits)
    while len(scrambler_bits) < len(scrambled_bits):
        scrambler_bits.append(scrambler_bits[-7] ^ scrambler_bits[-4])
    frame = pack_bits(scrambled_bits ^ scrambler_bits, "little")[2 : 2 + byte_count]
    assert not scrambled_bits[16 + 8 * byte_count :][:6].any()
    assert frame == payload.tobytes()
    assert frame[10:16].hex() == "020000001234"
    assert zlib.crc32(frame[:-4]) == int.from_bytes(frame[-4:], "little")


def test_zigbee_frame_decodes():
    iq, _ = transmit_packet("zigbee")
    np.testing.assert_allclose(np.abs(iq[4:-4]), 1, atol=0.01)
    np.testing.assert_allclose(np.median(np.abs(compute_frequencies(iq, "zigbee"))), 500e3)
    pulse_peaks = iq[4::4]
    chips = np.column_stack((pulse_peaks[0::2].real, pulse_peaks[1::2].imag)) > 0
    symbols = np.array([ZIGBEE_CHIPS.index(int(format_bits(row), 2)) for row in chips.reshape(-1, 32)])
    packet = (symbols[0::2] + 16 * symbols[1::2]).astype(np.uint8)
    assert packet[:5].tobytes().hex() == "00000000a7"
    frame = packet[6:]
    assert packet[5] == len(frame)
    assert int.from_bytes(frame[7:9].tobytes(), "little") == ADDRESS
    assert compute_remainder(np.unpackbits(frame, bitorder="little"), 0x11021) == 0


def test_ble_advertisement_decodes():
    iq, _ = transmit_packet("ble")
    frequencies = sample_symbols(compute_frequencies(iq, "ble"), 8)
    assert np.abs(frequencies).max() == pytest.approx(250e3, rel=1e-3)
    # With BT = 0.5, alternating bits reach 88% of the deviation.
    np.testing.assert_allclose(np.abs(frequencies[1:7]), 0.88 * 250e3, rtol=0.08)
    packet = np.packbits(frequencies > 0, bitorder="little")
    assert packet[:5].tobytes().hex() == "aad6be898e"
    frame = packet[5:] ^ np.frombuffer(BLE_CHANNEL_37_WHITENING, np.uint8)
    assert frame[:2].tolist() == [0x42, len(frame) - 5]
    assert int.from_bytes(frame[2:4].tobytes(), "little") == ADDRESS
    bits = np.unpackbits(frame, bitorder="little")
    bits[:24] ^= np.tile(np.array([0, 1], np.uint8), 12)  # The CRC's initial value, 0x555555.
    assert compute_remainder(bits, 0x100065B) == 0


@pytest.mark.parametrize(("byte_count", "header_checksum"), [(5, 0b00000), (11, 0b01111)])
def test_lora_packet_decodes(byte_count, header_checksum):
    rng = np.random.default_rng(0)
    payload = np.resize(WAVEFORMS["lora"].make_payload(ADDRESS, rng), byte_count)
    iq = IDEAL_RADIO.transmit(payload, rng, WAVEFORMS["lora"])
    np.testing.assert_allclose(np.abs(iq), 1, atol=1e-3)
    expected_sweep = np.linspace(-62.5e3, 62.5e3, 257)[:254]
    np.testing.assert_allclose(compute_frequencies(iq, "lora")[:254], expected_sweep, atol=800)
    chips = iq[::2]
    up_chirp = chips[:128]
    assert demodulate_lora_chirps(chips[:1280], up_chirp).tolist() == [0] * 8 + [8, 16]
    np.testing.assert_allclose(chips[1280:1568], np.tile(up_chirp.conj(), 3)[:288], atol=1e-3)
    values = (demodulate_lora_chirps(chips[1568:], up_chirp) - 1) % 128

    assert not (values[:8] % 4).any()
    header_codewords = deinterleave_lora_block(values[:8] // 4, 5)
    hamming_parity_matrix = np.array([[1, 0, 1, 1], [1, 1, 1, 0], [1, 1, 0, 1], [0, 1, 1, 1]])
    np.testing.assert_array_equal(header_codewords[:, :4] @ hamming_parity_matrix % 2, header_codewords[:, 4:])
    # The third nibble selects code rate 4/5 and a CRC.
    assert (header_codewords[:, :4] @ [1, 2, 4, 8]).tolist() == [0, byte_count, 3, *divmod(header_checksum, 16)]

    codewords = np.vstack([deinterleave_lora_block(block, 7) for block in values[8:].reshape(-1, 5)])
    assert not (codewords.sum(axis=1) % 2).any()
    frame = pack_bits(codewords[:, :4].ravel(), "little")
    data = bytes(byte ^ mask for byte, mask in zip(frame[:byte_count], LORA_WHITENING, strict=False))
    assert data == payload.tobytes()
    assert int.from_bytes(data[:2], "little") == ADDRESS
    crc = int.from_bytes(frame[byte_count : byte_count + 2], "little")
    assert crc == binascii.crc_hqx(data[:-2], 0) ^ int.from_bytes(data[-2:], "big")


def test_16qam_symbols_lie_on_the_square_grid():
    iq, _ = transmit_packet("16qam")
    matched_filter = evaluate_root_raised_cosine(np.arange(-48, 49) / 8, 0.35)
    filtered_iq = np.convolve(iq, matched_filter, "same")
    spectrum = np.fft.fft(filtered_iq)
    # Select the timing offset, in samples, with the least distance to the odd integers.
    errors = []
    for delay in np.linspace(0, 1, 21):
        points = np.fft.ifft(spectrum * np.exp(-2j * np.pi * np.fft.fftfreq(len(iq)) * delay))[::8][16:-8]
        coordinates = np.concatenate((points.real, points.imag))
        coordinates *= 3 / np.median(np.abs(coordinates)[np.abs(coordinates) > np.abs(coordinates).mean()])
        levels = 2 * np.floor(coordinates / 2) + 1
        errors.append(np.abs(coordinates - levels).max())
    assert min(errors) < 0.1
    assert set(levels) == {-3, -1, 1, 3}


def test_mode_s_squitter_decodes():
    iq, _ = transmit_packet("mode-s")
    starts, widths = measure_pulses(iq, "mode-s")
    np.testing.assert_allclose(starts[:5], [0, 1, 3.5, 4.5, 8], atol=0.01)
    np.testing.assert_allclose(widths[:4], 0.5, atol=0.01)
    chips = sample_symbols(np.abs(iq), 10)[17:-1] > 0.5
    bits = chips[0::2]
    np.testing.assert_array_equal(chips[1::2], ~bits)
    assert len(bits) == 112
    assert pack_bits(bits)[:4].hex() == "8df01234"
    assert compute_remainder(bits, 0x1FFF409) == 0


def test_ook_message_decodes():
    iq, _ = transmit_packet("ook")
    starts, widths = measure_pulses(iq, "ook")
    np.testing.assert_allclose(widths[:4], 612, atol=4)
    np.testing.assert_allclose(np.diff(starts[4:]), 612, atol=4)
    bits = widths[4:] > 306
    np.testing.assert_allclose(widths[4:], np.where(bits, 408, 204), atol=4)
    message = pack_bits(bits)
    assert int.from_bytes(message[:2], "big") % 2**14 == ADDRESS
    assert [byte.bit_count() % 2 for byte in message[2:6]] == [0] * 4
    assert sum(message[:6]) % 256 == message[6]


def test_fsk_message_decodes():
    iq, _ = transmit_packet("fsk")
    frequencies = sample_symbols(compute_frequencies(iq, "fsk"), 14.5)
    np.testing.assert_allclose(np.abs(frequencies), 35e3, rtol=0.01)
    bits = frequencies > 0
    packet = pack_bits(bits)
    assert packet[:9].hex() == "aaaaaaaaaa2dd43034"
    assert compute_remainder(bits[56:104], 0x131) == 0
    assert sum(packet[7:13]) % 256 == packet[13]


def test_sensor_tolerances_change_pulse_width_and_deviation():
    radio = Radio(turn_on_symbols=5, pulse_width_error=0.05, deviation_error=-0.04)
    _, widths = measure_pulses(transmit_packet("ook", radio)[0], "ook")
    assert widths[:4].mean() == pytest.approx(612 + 0.05 * 204, abs=1)
    frequencies = compute_frequencies(transmit_packet("fsk", radio)[0], "fsk")
    assert frequencies.max() == pytest.approx(0.96 * 35e3, rel=1e-3)


@pytest.mark.parametrize("waveform_name", TUNINGS)
def test_oscillator_error_shifts_the_carrier_and_the_symbol_clock(waveform_name):
    sample_rate, center_frequency = TUNINGS[waveform_name]
    reference_iq, _ = transmit_packet(waveform_name)
    # An oscillator that is 0.1% fast sends in 1000 samples what the reference sends in 1001.
    iq, _ = transmit_packet(waveform_name, Radio(oscillator_ppm=1000))
    baseband_iq = iq * np.exp(-2j * np.pi * 1e-3 * center_frequency / sample_rate * np.arange(len(iq)))
    indices = np.arange(980, 1021)
    error = np.linalg.norm(baseband_iq[indices] - reference_iq[indices + 1])
    assert error < 0.05 * np.linalg.norm(baseband_iq[indices] - reference_iq[indices])


@pytest.mark.parametrize("waveform_name", TUNINGS)
def test_iq_imbalance_and_leakage_have_the_given_values(waveform_name):
    reference_iq, _ = transmit_packet(waveform_name)
    iq, _ = transmit_packet(waveform_name, Radio(iq_gain_db=0.5, iq_phase_deg=-3, leakage=0.03j))
    regressors = np.column_stack((reference_iq.real, np.ones(len(iq)), 1j * reference_iq.imag))
    in_phase_gain, offset, quadrature_gain = np.linalg.lstsq(regressors, iq, rcond=None)[0]
    assert offset / in_phase_gain == pytest.approx(0.03j, rel=0.05)
    if not WAVEFORMS[waveform_name].is_pulsed:  # A keyed carrier has no quadrature component.
        assert quadrature_gain / in_phase_gain == pytest.approx(10 ** (0.5 / 20) * np.exp(np.radians(-3) * 1j))


@pytest.mark.parametrize("waveform_name", ["qpsk", "16qam", "wifi"])
def test_amplifier_distortion_has_the_given_level(waveform_name):
    error_powers = []
    for seed in range(10):
        reference_iq = transmit_packet(waveform_name, seed=seed)[0][DATA_START:]
        iq = transmit_packet(waveform_name, Radio(distortion=10 ** (-35 / 20)), seed)[0][DATA_START:]
        error = iq - reference_iq * np.vdot(reference_iq, iq) / np.vdot(reference_iq, reference_iq)
        error_powers.append(np.mean(np.abs(error) ** 2))
    assert 10 * np.log10(np.mean(error_powers)) == pytest.approx(-35, abs=1)


@pytest.mark.parametrize(
    ("waveform_name", "ramp_length"), [("wifi", 6), ("zigbee", 24), ("ble", 48), ("lora", 12), ("fsk", 87)]
)
def test_turn_on_ramps_the_start_of_the_packet(waveform_name, ramp_length):
    reference_iq, _ = transmit_packet(waveform_name)
    iq, _ = transmit_packet(waveform_name, Radio(turn_on_symbols=6))
    np.testing.assert_allclose(np.diff(np.abs(iq / reference_iq)[:ramp_length]), 1 / ramp_length)
    np.testing.assert_allclose(iq[ramp_length:], reference_iq[ramp_length:])


@pytest.mark.parametrize(("waveform_name", "turn_on_symbols", "rise_samples"), [("ook", 6, 6), ("mode-s", 10, 2.5)])
def test_turn_on_sets_the_rise_time_of_every_pulse(waveform_name, turn_on_symbols, rise_samples):
    iq, _ = transmit_packet(waveform_name, Radio(turn_on_symbols=turn_on_symbols))
    for half_iq in np.array_split(iq, 2):
        assert np.diff(np.abs(half_iq)).max() == pytest.approx(1 / rise_samples)


@pytest.mark.parametrize("waveform_name", TUNINGS)
def test_burst_has_unit_power_and_the_given_snr(waveform_name):
    radio = replace(Radio.create_random(np.random.default_rng(1), WAVEFORMS[waveform_name]), oscillator_ppm=0)
    clean_iq = simulate_burst(waveform_name, radio, np.random.default_rng(2))
    noisy_iq = simulate_burst(waveform_name, radio, np.random.default_rng(2), snr_db=20)
    powers = np.abs(clean_iq) ** 2
    if WAVEFORMS[waveform_name].is_pulsed:
        powers = powers[powers > 0.5]
    assert powers.mean() == pytest.approx(1, abs=0.05)
    assert np.var(noisy_iq - clean_iq) == pytest.approx(0.01, rel=0.1)


def test_qpsk_samples_depend_only_on_the_seed():
    *_, recording = simulate_scenario("impostor", seed=3, emitters=2, runs=1)
    start = recording.annotations[-1].start
    np.testing.assert_allclose(
        recording.iq[start + 500 : start + 502], [-0.01903892 - 0.02637245j, -0.01049143 - 0.03578114j], rtol=1e-5
    )


@pytest.mark.parametrize("scenario_name", TUNINGS)
def test_simulate_command_writes_labeled_recordings(run_cli, scenario_name):
    result = run_cli("simulate", scenario_name, "-o", "site", "--emitters", 2, "--runs", 1, "--bursts", 3)
    assert "Wrote 4 simulated recordings" in result.out
    recording = sigmf.fromfile("site/test/radio02/run01")
    recording.validate()
    tuning = (recording.get_global_field("core:sample_rate"), recording.get_captures()[0]["core:frequency"])
    assert tuning == TUNINGS[scenario_name]
    assert [annotation["core:label"] for annotation in recording.get_annotations()] == ["radio02"] * 3


@pytest.mark.parametrize(("options", "spread_range_ppm"), [((), (10, 42)), (("--equal-carriers",), (0, 2.1))])
def test_equal_carriers_option_leaves_only_the_drift(run_cli, tmp_path, options, spread_range_ppm):
    run_cli("simulate", "ook", "-o", "site", "--runs", 1, "--bursts", 1, *options)
    errors_ppm = []
    for data_path in tmp_path.glob("site/enrol/*/*-data"):
        iq = np.fromfile(data_path, np.complex64)
        errors_ppm.append(np.fft.fftfreq(len(iq), 1 / 125e3)[np.abs(np.fft.fft(iq)).argmax()] / 433.92)
    assert len(errors_ppm) == 10
    assert spread_range_ppm[0] < np.ptp(errors_ppm) < spread_range_ppm[1]


def test_hammerstein_rejects_equal_carriers(run_cli):
    result = run_cli("simulate", "hammerstein", "-o", "site", "--equal-carriers", fails=True)
    assert "does not accept --equal-carriers" in result.error
