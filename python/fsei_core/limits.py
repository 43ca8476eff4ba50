"""Upper bounds on input sizes and values. docs/formats.md lists them for users."""

MAX_BURST_SAMPLES = 2**24
MAX_TRAINING_SAMPLES = 2**30
MAX_ARRAY_BYTES = 2**32
MAX_ARCHIVE_MEMBERS = 100_000
MAX_METADATA_BYTES = 2**28
MAX_MODEL_BYTES = 2**30
MAX_EMITTERS = 10_000
MAX_SIGNAL_CLASSES = 256
MAX_NAME_LENGTH = 200  # Characters.
MAX_FREQUENCY = 1e12  # Hz.
MAX_MAGNITUDE = 1e15  # Of an I or Q value, so that a float32 sum of squares stays finite.
