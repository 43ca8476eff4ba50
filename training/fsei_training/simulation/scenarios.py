"""Named sets of simulated radios, with separate recordings for enrollment and for testing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fsei_core.errors import require_choice, require_integer, require_number
from fsei_core.io.recording import Annotation

from .radios import Radio, Receiver, draw_channel, generate_noise, simulate_burst
from .waveforms.registry import WAVEFORMS
from .writer import SimulatedRecording

SNR_LIMITS_DB = (-30, 100)
_MAX_COUNT = 10_000
_MIN_GAP_SAMPLES = 6000
_MAX_GAP_SAMPLES = 12000
_LOG10_GAIN_RANGE = (-1.5, -0.7)
_ENROLLMENT_MULTIPATH_DB = -20.0


@dataclass(frozen=True)
class Scenario:
    """The emitters of a simulation, and how the test conditions differ from those of the enrollment.

    waveform_name: a key of `WAVEFORMS`.
    has_equal_carriers: all oscillators have the same mean frequency error, but drift independently.
    test_multipath_db: the multipath power in the test recordings, relative to the direct path.
    changes_receiver: the test recordings come from a receiver with impairments.
    has_impostors: for each emitter, another radio copies its address and carrier offset.
    swaps_addresses: in the test recordings, each emitter sends the address of the next emitter.
    """

    emitter_count: int = 5
    waveform_name: str = "qpsk"
    has_equal_carriers: bool = False
    test_multipath_db: float = _ENROLLMENT_MULTIPATH_DB
    changes_receiver: bool = False
    has_impostors: bool = False
    swaps_addresses: bool = False


SCENARIOS = {
    "radios": Scenario(),
    "thirty": Scenario(emitter_count=30),
    "equal-carriers": Scenario(emitter_count=10, has_equal_carriers=True),
    "swapped-payloads": Scenario(emitter_count=10, has_equal_carriers=True, swaps_addresses=True),
    "another-day": Scenario(emitter_count=10, test_multipath_db=-10),
    "another-receiver": Scenario(emitter_count=10, changes_receiver=True),
    "impostor": Scenario(has_impostors=True),
    "wifi": Scenario(emitter_count=10, waveform_name="wifi"),
    "zigbee": Scenario(emitter_count=10, waveform_name="zigbee"),
    "ble": Scenario(emitter_count=10, waveform_name="ble"),
    "lora": Scenario(emitter_count=10, waveform_name="lora"),
    "16qam": Scenario(emitter_count=10, waveform_name="16qam"),
    "mode-s": Scenario(emitter_count=10, waveform_name="mode-s"),
    "ook": Scenario(emitter_count=10, waveform_name="ook"),
    "fsk": Scenario(emitter_count=10, waveform_name="fsk"),
}


@dataclass(frozen=True)
class _RecordingConfig:
    """The conditions of the recordings in one output directory."""

    directory: str
    waveform_name: str
    receiver: Receiver
    multipath_db: float
    snr_db: float
    recording_count: int
    burst_count: int


def simulate_scenario(
    name: str,
    seed: int = 0,
    emitters: int | None = None,
    runs: int = 5,
    bursts: int = 2,
    snr_db: float = 25.0,
    equal_carriers: bool = False,
) -> Iterator[SimulatedRecording]:
    """Yield `runs` recordings of `bursts` bursts for each emitter, in enrol/, test/ and, for impostors, strangers/.

    `emitters` overrides the scenario's emitter count. `equal_carriers` gives all emitters the same mean oscillator
    error, in any scenario. Each recording has its own drift, channel and gain.
    """
    require_choice("the scenario", name, SCENARIOS)
    scenario = SCENARIOS[name]
    emitter_count = scenario.emitter_count if emitters is None else emitters
    require_integer("the number of emitters", emitter_count, 1, _MAX_COUNT)
    require_integer("the number of runs", runs, 1, _MAX_COUNT)
    require_integer("the number of bursts", bursts, 1, _MAX_COUNT)
    require_number("the SNR", snr_db, *SNR_LIMITS_DB)

    waveform = WAVEFORMS[scenario.waveform_name]
    rng = np.random.default_rng(seed)
    radios = [Radio.create_random(rng, waveform) for _ in range(emitter_count)]
    if equal_carriers or scenario.has_equal_carriers:
        radios = [replace(radio, oscillator_ppm=radios[0].oscillator_ppm) for radio in radios]
    test_receiver = Receiver.create_random(rng) if scenario.changes_receiver else Receiver()
    enrollment_config = _RecordingConfig(
        "enrol", scenario.waveform_name, Receiver(), _ENROLLMENT_MULTIPATH_DB, snr_db, runs, bursts
    )
    test_config = replace(
        enrollment_config, directory="test", receiver=test_receiver, multipath_db=scenario.test_multipath_db
    )
    impostor_config = replace(test_config, directory="strangers")

    for address, radio in enumerate(radios):
        label = f"radio{address + 1:02d}"
        test_address = (address + 1) % emitter_count if scenario.swaps_addresses else address
        yield from _simulate_recordings(radio, label, address, enrollment_config, rng)
        yield from _simulate_recordings(radio, label, test_address, test_config, rng)
        if scenario.has_impostors:
            impostor = replace(Radio.create_random(rng, waveform), oscillator_ppm=radio.oscillator_ppm)
            yield from _simulate_recordings(impostor, f"fake-{label}", address, impostor_config, rng)


def _simulate_recordings(
    radio: Radio, label: str, address: int, config: _RecordingConfig, rng: np.random.Generator
) -> Iterator[SimulatedRecording]:
    waveform = WAVEFORMS[config.waveform_name]
    for run_number in range(1, config.recording_count + 1):
        drifted_radio = radio.apply_drift(rng)
        impulse_response = draw_channel(config.multipath_db, rng)
        packets = [
            simulate_burst(config.waveform_name, drifted_radio, rng, address=address, impulse_response=impulse_response)
            for _ in range(config.burst_count)
        ]
        iq, annotations = _embed_packets_in_noise(packets, label, config.snr_db, rng)
        gain = 10 ** rng.uniform(*_LOG10_GAIN_RANGE)
        received_iq = config.receiver.apply_impairments(iq, waveform) * gain
        path = Path(config.directory, label, f"run{run_number:02d}")
        yield SimulatedRecording(path, received_iq, annotations, waveform.sample_rate, waveform.center_frequency)


def _embed_packets_in_noise(
    packets: list[np.ndarray], label: str, snr_db: float, rng: np.random.Generator
) -> tuple[np.ndarray, list[Annotation]]:
    """Return noise that holds the unit-power `packets`, each after a random gap, and one annotation per packet."""
    gaps = [rng.integers(_MIN_GAP_SAMPLES, _MAX_GAP_SAMPLES) for _ in packets]
    stops = np.cumsum([gap + len(packet) for gap, packet in zip(gaps, packets, strict=True)]).tolist()
    iq = generate_noise(stops[-1] + _MAX_GAP_SAMPLES, rng) * 10 ** (-snr_db / 20)
    annotations = []
    for packet, stop in zip(packets, stops, strict=True):
        start = stop - len(packet)
        iq[start:stop] += packet
        annotations.append(Annotation(start, len(packet), label))
    return iq, annotations
