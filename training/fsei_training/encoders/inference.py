"""Running a trained encoder on the bursts of a dataset."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fsei_core.encoders.checkpoint import EncoderCheckpoint
from fsei_core.encoders.runner import EncoderRunner
from fsei_core.tracking.tracker import BATCH_SIZE


def compute_embeddings(checkpoint: EncoderCheckpoint, inputs: Iterator[np.ndarray], device: str) -> np.ndarray:
    """Return one whitened embedding for each of `inputs`, which are results of `checkpoint.make_inputs`."""
    runner = EncoderRunner(checkpoint, device)
    batch_embeddings = []
    while batch := list(islice(inputs, BATCH_SIZE)):
        embeddings, _ = runner.encode_batch(batch)
        batch_embeddings.append(embeddings)
    return checkpoint.whiten_embeddings(np.concatenate(batch_embeddings))
