"""A SoapySDR device, through SoapySDR's Python module.

GNU Radio's Soapy source does not report a failed read, and cannot reopen its device.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import FseiError, wrap_errors
from .connection import SOAPY_PREFIX, Connection, OverrunError, RadioFormat

_CHANNEL = 0
_MAX_READ_SAMPLES = 2**17


class SoapyConnection(Connection):
    """Receives from channel 0 of the device `soapy:ARGS`, at the lowest supported rate from `sample_rate`.

    Frequencies are in Hz, and a `gain_db` of None selects AGC.
    """

    def __init__(self, source: str, sample_rate: float, center_frequency: float, gain_db: float | None) -> None:
        self._soapy = _import_soapy()
        self._sample_rate = sample_rate
        self._center_frequency = center_frequency
        self._gain_db = gain_db
        self._device: Any = None
        self._stream: Any = None
        self._buffer = np.empty(_MAX_READ_SAMPLES, np.complex64)
        self.name = source
        self.radio_format: RadioFormat | None = None  # Known after `open`.
        self.can_reopen = True

    def open(self) -> None:
        with wrap_errors(f"cannot open {self.name}"):
            try:
                self._device = self._soapy.Device(self.name.removeprefix(SOAPY_PREFIX))
            except RuntimeError as error:
                raise FseiError(f"{error}; `SoapySDRUtil --find` lists the devices of the installed drivers") from error
            try:
                self._configure_device()
                self._start_stream()
            except Exception:
                self.close()
                raise

    def read(self, timeout_seconds: float) -> bytes:
        timeout_microseconds = round(timeout_seconds * 1e6)
        try:
            result = self._device.readStream(
                self._stream, [self._buffer], len(self._buffer), timeoutUs=timeout_microseconds
            )
        except RuntimeError as error:
            raise OSError(str(error)) from error
        if result.ret == self._soapy.SOAPY_SDR_TIMEOUT:
            return b""
        if result.ret == self._soapy.SOAPY_SDR_OVERFLOW:
            raise OverrunError
        if result.ret < 0:
            raise OSError(f"the driver reported {self._soapy.errToStr(result.ret)}")
        return self._buffer[: result.ret].tobytes()

    def close(self) -> None:
        # Each call can fail if the device was unplugged. SoapySDR would reuse a device that is not closed.
        if self._stream is not None:
            with suppress(RuntimeError):
                self._device.deactivateStream(self._stream)
            with suppress(RuntimeError):
                self._device.closeStream(self._stream)
        if self._device is not None:
            with suppress(RuntimeError):
                self._device.close()
        self._stream = None
        self._device = None

    def _configure_device(self) -> None:
        device = self._device
        channel = (self._soapy.SOAPY_SDR_RX, _CHANNEL)
        if not device.getNumChannels(self._soapy.SOAPY_SDR_RX):
            raise FseiError("the device has no receive channel")
        sufficient_rates = [
            max(rate_range.minimum(), self._sample_rate)
            for rate_range in device.getSampleRateRange(*channel)
            if rate_range.maximum() >= self._sample_rate
        ]
        sample_rate = min(sufficient_rates, default=self._sample_rate)
        device.setSampleRate(*channel, sample_rate)
        device.setFrequency(*channel, self._center_frequency)
        if device.hasGainMode(*channel):
            device.setGainMode(*channel, self._gain_db is None)
        elif self._gain_db is None:
            raise FseiError("the device has no automatic gain control; specify a gain in dB")
        if self._gain_db is not None:
            device.setGain(*channel, self._gain_db)
        self.radio_format = RadioFormat("cf32", self._buffer.itemsize, device.getSampleRate(*channel) or sample_rate)

    def _start_stream(self) -> None:
        self._stream = self._device.setupStream(self._soapy.SOAPY_SDR_RX, self._soapy.SOAPY_SDR_CF32, [_CHANNEL])
        if status := self._device.activateStream(self._stream):
            raise FseiError(f"cannot start the stream: the driver reported {self._soapy.errToStr(status)}")


def _import_soapy() -> Any:
    try:
        import SoapySDR
    except ImportError as error:
        raise FseiError(
            "a soapy: source needs SoapySDR's Python module: Debian's python3-soapysdr, or conda's soapysdr"
        ) from error
    return SoapySDR
