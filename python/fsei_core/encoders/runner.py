"""Batched inference of an encoder on a CPU or GPU."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..errors import FseiError, require_choice
from ..parallel import map_items
from .checkpoint import EncoderCheckpoint
from .device import choose_device, get_fast_dtype
from .module import EncoderModule

# Time steps per forward pass, by device type. On a CPU, the activations must fit in the cache.
_TIME_STEPS_PER_PASS = {"cpu": 2**14, "cuda": 2**21}
# Each new batch shape costs milliseconds of kernel planning, so batch sizes are rounded up to this many significant
# bits, and to a multiple of at most this many windows.
_BATCH_SIZE_BITS = 3
_MAX_BATCH_GRANULARITY = {"cpu": 8, "cuda": 2**20}


def load_module(checkpoint: EncoderCheckpoint) -> EncoderModule:
    """Return the checkpoint's module with its weights, on the CPU and in evaluation mode."""
    with torch.device("meta"):  # Allocates nothing, even if a corrupt file specifies huge layers.
        module = checkpoint.encoder.build_module()
    module.load_state_dict({name: torch.tensor(value) for name, value in checkpoint.weights.items()}, assign=True)
    return module.eval()


class EncoderRunner:
    """Runs a checkpoint on `device`. `precision` is float32, or auto for bfloat16 where the hardware supports it.

    `thread_count` passes run at once on a CPU, unless PyTorch has several threads of its own; 0 selects every core.
    """

    def __init__(
        self, checkpoint: EncoderCheckpoint, device: str = "auto", precision: str = "auto", thread_count: int = 1
    ) -> None:
        require_choice("precision", precision, ("auto", "float32"))
        self.device = choose_device(device)
        dtype = get_fast_dtype(self.device) if precision == "auto" else torch.float32
        module = load_module(checkpoint).to(self.device)
        self.embedding_size = module.embedding_size
        self._module = module.build_inference_module(dtype)
        self._thread_count = thread_count
        self._is_on_gpu = self.device.type == "cuda"

        # The warm-up pass detects an inconsistent checkpoint, and keeps the setup latency out of the first batch.
        zero_input = make_zero_input(checkpoint)
        self._windows_per_pass = max(_TIME_STEPS_PER_PASS[self.device.type] // zero_input.shape[1], 1)
        _, log_probabilities = self.encode_batch([zero_input])
        class_count = log_probabilities.shape[1]
        if len(checkpoint.embedding_mean) not in (0, self.embedding_size):
            raise FseiError(
                f"embedding_mean has length {len(checkpoint.embedding_mean)}, expected {self.embedding_size}"
            )
        if len(checkpoint.class_labels) not in (0, class_count):
            raise FseiError(f"class_labels has length {len(checkpoint.class_labels)}, expected {class_count}")

    def encode_batch(self, inputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return each burst's unwhitened embedding and class log-probabilities, averaged over its windows.

        `inputs` holds one result of `EncoderCheckpoint.make_inputs` per burst.
        """
        wait_for_result = self.start(inputs)
        return wait_for_result()

    @torch.inference_mode()
    def start(self, inputs: Sequence[np.ndarray]) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Start `encode_batch` and return a function that waits for its result.

        On a GPU the batch is copied in one transfer and runs asynchronously.
        """
        window_counts = np.array([len(windows) for windows in inputs])
        window_count = int(window_counts.sum())
        batch_shape = (self._round_up_batch_size(window_count), *inputs[0].shape[1:])
        batch = torch.empty(batch_shape, pin_memory=self._is_on_gpu)
        np.concatenate(inputs, out=batch.numpy()[:window_count])
        batch.numpy()[window_count:] = 0
        get_outputs = self._enqueue_on_gpu(batch) if self._is_on_gpu else partial(self._run_module, batch)

        def wait_for_result() -> tuple[np.ndarray, np.ndarray]:
            outputs = get_outputs().numpy()[:window_count]
            if window_count > len(window_counts):
                first_rows = np.cumsum(window_counts) - window_counts
                outputs = np.add.reduceat(outputs, first_rows) / window_counts[:, None].astype(np.float32)
            return outputs[:, : self.embedding_size], outputs[:, self.embedding_size :]

        return wait_for_result

    def _round_up_batch_size(self, window_count: int) -> int:
        granularity = 2 ** max(window_count.bit_length() - _BATCH_SIZE_BITS, 0)
        granularity = min(granularity, _MAX_BATCH_GRANULARITY[self.device.type])
        return math.ceil(window_count / granularity) * granularity

    def _enqueue_on_gpu(self, batch: Tensor) -> Callable[[], Tensor]:
        outputs = self._run_module(batch.to(self.device, non_blocking=True)).to("cpu", non_blocking=True)
        completion_event = torch.cuda.current_stream(self.device).record_event()

        def wait_for_outputs() -> Tensor:
            completion_event.synchronize()  # Does not wait for batches that were enqueued later.
            return outputs

        return wait_for_outputs

    def _run_module(self, batch: Tensor) -> Tensor:
        """Return one row per window: its embedding, followed by its class log-probabilities."""
        thread_count = 1 if self._is_on_gpu or torch.get_num_threads() > 1 else self._thread_count
        return torch.cat(map_items(self._run_pass, batch.split(self._windows_per_pass), thread_count))

    @torch.inference_mode()
    def _run_pass(self, windows: Tensor) -> Tensor:
        embeddings, logits = self._module(windows)
        return torch.cat((embeddings, logits.log_softmax(1)), 1)


def make_zero_input(checkpoint: EncoderCheckpoint) -> np.ndarray:
    component_count = len(checkpoint.icvmd.part_names) if checkpoint.icvmd else 1
    components = np.zeros((component_count, checkpoint.window_length), np.complex64)
    return checkpoint.make_inputs(components, np.array([[0.0, checkpoint.window_length]]))[:1]
