"""Loading the kernels that a model can call, so that none is compiled in mid-stream."""

from ..decomposition.icvmd import decompose_signal
from ..encoders.checkpoint import EncoderCheckpoint
from ..encoders.registry import ENCODER_CLASSES
from ..features.registry import iterate_extractor_types
from ..jit import Kernel, find_kernels
from .model import Model


def load_model_kernels(model: Model, *callers: object, fits_extractors: bool = False) -> None:
    """Compile or load the kernels of `find_model_kernels`."""
    for kernel in find_model_kernels(model, *callers, fits_extractors=fits_extractors):
        kernel.load()


def find_model_kernels(model: Model, *callers: object, fits_extractors: bool = False) -> list[Kernel]:
    """Return the kernels that the functions and classes `callers` can call when they run `model`.

    With `fits_extractors`, they may add a signal class of any kind. `Model.to` loads the kernels of the networks.
    """
    checkpoints = [signal_class.encoder for signal_class in model.signal_classes if signal_class.encoder]
    analyzers = [signal_class.analyzer for signal_class in model.signal_classes]
    analyzers += [stored.analyzer for stored in model.clusters]
    roots = [*callers, *(type(analyzer.extractor) for analyzer in analyzers)]
    roots += [type(checkpoint.encoder) for checkpoint in checkpoints]
    if fits_extractors:
        roots += iterate_extractor_types()

    excluded: list[object] = [ENCODER_CLASSES]
    if not checkpoints:
        excluded.append(EncoderCheckpoint)
    if not any(checkpoint.icvmd for checkpoint in checkpoints):
        excluded.append(decompose_signal)
    return find_kernels(roots, excluded)
