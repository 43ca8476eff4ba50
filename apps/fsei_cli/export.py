"""fsei export: write a model's encoder as ONNX."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fsei_core import FseiError

from . import options

if TYPE_CHECKING:
    from fsei_core.model.model import Model


def export_model(
    model_path: options.ModelPath,
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")],
    class_index: Annotated[
        int | None,
        typer.Option("--signal-class", min=0, metavar="INDEX", help="Which signal class's encoder, counted from 0."),
    ] = None,
) -> None:
    """Export a model's encoder, with its whitening, to ONNX."""
    from fsei_core.io.atomic import write_atomically
    from fsei_core.model.file import read_model

    options.validate_output_path(output_path, suffix=".onnx")
    model = read_model(model_path)
    signal_class = model.signal_classes[_choose_class_index(model, model_path, class_index)]
    assert signal_class.encoder
    from fsei_core.encoders.onnx_export import export_encoder

    write_atomically(output_path, export_encoder(signal_class.encoder, signal_class.analyzer.front_end))
    print(
        f"Wrote {output_path}: the {signal_class.encoder.architecture} encoder of the signal class "
        f"{signal_class.name}, with embeddings of length {signal_class.encoder.whitening_matrix.shape[1]}."
    )


def _choose_class_index(model: "Model", model_path: Path, class_index: int | None) -> int:
    names_by_index = {index: item.name for index, item in enumerate(model.signal_classes) if item.encoder}
    if not names_by_index:
        raise FseiError(f"{model_path} has no encoder; train it with --method hda-dml or icvmd-sat, or with --steps")
    if class_index is None and len(names_by_index) == 1:
        return next(iter(names_by_index))
    if class_index is None or class_index not in names_by_index:
        choices = ", ".join(f"{index} ({name})" for index, name in names_by_index.items())
        raise FseiError(f"--signal-class must be the index of a signal class with an encoder: {choices}")
    return class_index
