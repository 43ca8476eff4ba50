"""A streaming burst detector that compares short-time power with the noise floor."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import keys
from ..burst import Burst, Timestamp, add_seconds, check_tuning
from ..limits import MAX_BURST_SAMPLES
from .band_filter import BandFilter
from .base import BurstDetector
from .config import DetectorConfig
from .neighbors import split_neighbors
from .noise_floor import UNKNOWN_NOISE_FLOOR, get_cells_per_frame
from .noise_tracker import NoiseFloorTracker
from .quantization import estimate_quantization_noise
from .sample_buffer import SampleBuffer
from .segmentation import (
    ACTIVE_CELL_COUNT,
    ACTIVE_POWER_SUM,
    BURST_NOISE_POWER,
    EMPTY_BURST_RECORD,
    IS_CONTINUATION,
    IS_TRUNCATED,
    MARGIN_CELLS,
    START_CELL,
    STOP_CELL,
    segment_cells,
)

# The noise floor is updated once per epoch. The detection latency is up to two epochs.
_EPOCH_SECONDS = 0.01
_MIN_FRAMES_PER_EPOCH = 32
_MAX_FRAMES_PER_EPOCH = 4096
_MIN_CARRIER_STEP = 2e3  # Hz. Within one pulse train, the carrier can jump by less than this.
_ROUNDING_ERROR = 1e-6  # Cells.
_MAX_SNR_DB = 100.0
_MAX_M2M4_SAMPLES = 2**16
_MIN_M2M4_SIGNAL_FRACTION = 0.5


class PowerDetector(BurstDetector):
    """Detects bursts by comparing each cell's mean power with an adaptive threshold.

    `first_sample` is the stream index of the first sample pushed, and `time` is its timestamp.
    `invalid_value_count` counts the NaN, infinite and out-of-range I and Q values that were replaced with zero.
    """

    def __init__(
        self,
        config: DetectorConfig,
        sample_rate: float,
        center_frequency: float | None = None,
        first_sample: int = 0,
        time: Timestamp | None = None,
    ) -> None:
        check_tuning(sample_rate, center_frequency)
        self.config = config
        self.invalid_value_count = 0
        self._sample_rate = float(sample_rate)
        self._center_frequency = center_frequency
        self._first_sample = first_sample
        self._start_time = time
        self._filter = BandFilter(config.band, sample_rate)
        self._filter_padding = self._filter.padding_length
        self._min_carrier_step = 2 * math.pi * _MIN_CARRIER_STEP * self._filter.decimation / sample_rate
        self._threshold_ratio = 10 ** (config.threshold_db / 10)
        self._input_cell_length = config.cell_length * self._filter.decimation

        cells_per_second = sample_rate / self._input_cell_length
        cells_per_frame = get_cells_per_frame(config.cell_length)
        nominal_frame_count = _EPOCH_SECONDS * cells_per_second / cells_per_frame
        frames_per_epoch = int(np.clip(nominal_frame_count, _MIN_FRAMES_PER_EPOCH, _MAX_FRAMES_PER_EPOCH))
        self._cells_per_epoch = cells_per_frame * frames_per_epoch
        cell_limit = max(MAX_BURST_SAMPLES // 2 // self._input_cell_length, 1)
        self._max_burst_cells = int(np.clip(config.max_duration * cells_per_second + _ROUNDING_ERROR, 1, cell_limit))
        self._max_gap_cells = int(np.clip(math.ceil(config.max_gap * cells_per_second), MARGIN_CELLS, cell_limit))
        self._min_active_cells = config.min_duration * cells_per_second

        self._buffer = SampleBuffer(self._filter_padding)
        self._noise_tracker = NoiseFloorTracker(
            config.cell_length,
            self._cells_per_epoch * config.cell_length,
            self._max_burst_cells * config.cell_length,
            self._threshold_ratio,
        )
        self._measured_cell_count = 0
        self._segmented_cell_count = 0
        # Statistics of the cells that are measured but not yet segmented.
        self._cell_means = np.empty(0, np.complex128)
        self._cell_variances = np.empty(0)
        self._noise_floors = np.array([UNKNOWN_NOISE_FLOOR])
        self._open_record = EMPTY_BURST_RECORD.copy()

    @property
    def max_gap_length(self) -> int:
        """The longest gap within a burst, in samples: `max_gap`, rounded up to the resolution of this detector."""
        return self._max_gap_cells * self._input_cell_length

    @property
    def missing_sample_count(self) -> int:
        """The number of samples that complete the current epoch. No burst is completed with fewer."""
        epoch_stop = (self._measured_cell_count + self._cells_per_epoch) * self._input_cell_length
        return epoch_stop + self._filter_padding - self._buffer.stop

    def push_samples(self, iq: np.ndarray) -> list[Burst]:
        """Process the next chunk of samples and return the completed bursts."""
        self.invalid_value_count += self._buffer.append_samples(np.ascontiguousarray(iq, np.complex64))
        epoch_count = (self._buffer.stop - self._filter_padding) // self._input_cell_length // self._cells_per_epoch
        cell_count = epoch_count * self._cells_per_epoch
        if cell_count <= self._measured_cell_count:
            return []
        self._measure_cells(cell_count * self._input_cell_length)
        # The last epoch stays pending, because its threshold depends on the next epoch's noise floor.
        records = self._segment_pending_cells(len(self._cell_means) - self._cells_per_epoch, self._noise_floors)
        bursts = self._extract_bursts(records, self._buffer.stop)
        oldest_cell = int(self._open_record[START_CELL]) if self._has_open_burst() else self._segmented_cell_count
        self._buffer.discard_before((oldest_cell - MARGIN_CELLS) * self._input_cell_length - self._filter_padding)
        return bursts

    def flush(self) -> list[Burst]:
        """End the segment and return the remaining bursts, including one that is still open."""
        sample_count = self._buffer.stop
        self._buffer.append_samples(np.zeros(self._filter_padding, np.complex64))
        self._measure_cells(sample_count)
        padded_floors = np.vstack((self._noise_floors, self._noise_floors[-1]))
        records = list(self._segment_pending_cells(len(self._cell_means), padded_floors))
        if self._has_open_burst():
            records.append(self._open_record)
        return self._extract_bursts(records, sample_count)

    def _has_open_burst(self) -> bool:
        return bool(self._open_record[START_CELL] >= 0)

    def _get_filtered_samples(self, start: int, stop: int) -> np.ndarray:
        """Return the detection band of the input samples from `start` up to `stop`, decimated."""
        padded_iq = self._buffer.get_view(start - self._filter_padding, stop + self._filter_padding)
        return self._filter.filter_samples(padded_iq)

    def _measure_cells(self, stop_sample: int) -> None:
        """Append the cell statistics and noise floors of the unmeasured samples before `stop_sample`."""
        start_sample = self._measured_cell_count * self._input_cell_length
        quantization_noise_powers = estimate_quantization_noise(
            self._buffer.get_view(start_sample, stop_sample), self._cells_per_epoch * self._input_cell_length
        )
        means, variances, floors = self._noise_tracker.measure_epochs(
            self._get_filtered_samples(start_sample, stop_sample), self._filter.noise_gain * quantization_noise_powers
        )
        if self.config.is_continuous:
            floors[:] = UNKNOWN_NOISE_FLOOR  # Without a noise floor, every cell that is not zero is active.
        self._measured_cell_count += len(means)
        self._cell_means = np.concatenate((self._cell_means, means))
        self._cell_variances = np.concatenate((self._cell_variances, variances))
        self._noise_floors = np.concatenate((self._noise_floors, floors))

    def _segment_pending_cells(self, cell_count: int, noise_floors: np.ndarray) -> np.ndarray:
        """Consume the first `cell_count` pending cells and return the records of the completed bursts."""
        records = segment_cells(
            self._cell_means[:cell_count],
            self._cell_variances[:cell_count],
            noise_floors,
            self._segmented_cell_count,
            self.config.cell_length,
            self._cells_per_epoch,
            self._threshold_ratio,
            self._max_gap_cells,
            self._max_burst_cells,
            self._open_record,
        )
        self._segmented_cell_count += cell_count
        self._cell_means = self._cell_means[cell_count:]
        self._cell_variances = self._cell_variances[cell_count:]
        self._noise_floors = noise_floors[-2:]
        return records

    def _extract_bursts(self, records: Iterable[np.ndarray], sample_count: int) -> list[Burst]:
        """Return a burst for each transmission that reaches `min_duration` or is part of a split signal."""
        bursts = []
        for merged_record in records:
            for record in self._split_record(merged_record, sample_count):
                is_part = record[IS_CONTINUATION] or record[IS_TRUNCATED]
                if is_part or record[ACTIVE_CELL_COUNT] >= self._min_active_cells:
                    bursts.append(self._create_burst(record, sample_count))
        return bursts

    def _split_record(self, record: np.ndarray, sample_count: int) -> list[list[float]]:
        """Return one record for each transmission in `record`."""
        inactive_cell_count = record[STOP_CELL] - record[START_CELL] - record[ACTIVE_CELL_COUNT]
        if inactive_cell_count <= MARGIN_CELLS:
            return [record.tolist()]
        start = int(record[START_CELL]) * self._input_cell_length
        stop = min(int(record[STOP_CELL]) * self._input_cell_length, sample_count)
        iq = self._get_filtered_samples(start, stop)
        return list(split_neighbors(iq, self.config.cell_length, record, self._min_carrier_step).tolist())

    def _create_burst(self, record: list[float], sample_count: int) -> Burst:
        """Copy the samples of `record`, limited to the segment's first `sample_count`, and attach the metadata."""
        leading_margin = 0 if record[IS_CONTINUATION] else MARGIN_CELLS
        trailing_margin = 0 if record[IS_TRUNCATED] else MARGIN_CELLS
        start = max(int(record[START_CELL] - leading_margin) * self._input_cell_length, 0)
        stop = min(int(record[STOP_CELL] + trailing_margin) * self._input_cell_length, sample_count)
        iq = self._buffer.get_view(start, stop).copy()
        noise_power = record[BURST_NOISE_POWER]
        snr_db: float | None
        if noise_power:
            signal_power = record[ACTIVE_POWER_SUM] / record[ACTIVE_CELL_COUNT] - noise_power
            snr_db = _compute_snr_db(signal_power, noise_power)
        else:
            snr_db = _estimate_m2m4_snr_db(iq)
        metadata: dict[str, Any] = {
            keys.START_SAMPLE: self._first_sample + start,
            keys.SAMPLE_COUNT: len(iq),
            keys.SAMPLE_RATE: self._sample_rate,
        }
        if snr_db is not None:
            metadata[keys.SNR_DB] = snr_db
        if self._center_frequency is not None:
            metadata[keys.CENTER_FREQUENCY] = self._center_frequency
        if self._start_time is not None:
            metadata[keys.RX_TIME] = add_seconds(self._start_time, start / self._sample_rate)
        if record[IS_TRUNCATED]:
            metadata[keys.CUT_SHORT] = True
        return Burst(iq, metadata)


def _compute_snr_db(signal_power: float, noise_power: float) -> float:
    """Return the SNR in dB, rounded to 0.01 dB and limited to ±_MAX_SNR_DB."""
    if noise_power > 0:
        max_ratio = 10 ** (_MAX_SNR_DB / 10)
        ratio = min(max(signal_power / noise_power, 1 / max_ratio), max_ratio)
        return round(10 * math.log10(ratio), 2)
    return _MAX_SNR_DB


def _estimate_m2m4_snr_db(iq: np.ndarray) -> float | None:
    """Return the SNR in dB from the second and fourth moments, or None if the envelope is far from constant."""
    power = np.abs(iq[:_MAX_M2M4_SAMPLES]).astype(float) ** 2
    signal_power = math.sqrt(max(2 * power.mean() ** 2 - np.mean(power**2), 0))
    if signal_power < _MIN_M2M4_SIGNAL_FRACTION * power.mean():
        return None
    return _compute_snr_db(signal_power, power.mean() - signal_power)
