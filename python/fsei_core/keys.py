"""The keys of a burst's metadata. docs/blocks.md gives their meanings and units."""

from typing import Final

START_SAMPLE: Final = "start_sample"
SAMPLE_COUNT: Final = "sample_count"
SAMPLE_RATE: Final = "sample_rate"
SNR_DB: Final = "snr_db"
RX_TIME: Final = "rx_time"
CENTER_FREQUENCY: Final = "center_frequency"
CUT_SHORT: Final = "cut_short"
FILE: Final = "file"
LABEL: Final = "label"
CLAIMED_ID: Final = "claimed_id"
DECODED: Final = "decoded"
RECEIVER: Final = "receiver"
DAY: Final = "day"
TIME: Final = "time"

# Of a burst that is one channel of a wider stream.
RELATIVE_FREQUENCY: Final = "relative_frequency"
DECIMATION: Final = "decimation"

# Added by the icvmd block.
SHAPE: Final = "shape"
CENTER_FREQS: Final = "center_freqs"
PARTS: Final = "parts"
ICVMD_SETTINGS: Final = "icvmd_settings"
PREPROCESSED_FOR: Final = "preprocessed_for"
CLIPPED_FRACTION: Final = "clipped_fraction"

UNKNOWN: Final = "unknown"
