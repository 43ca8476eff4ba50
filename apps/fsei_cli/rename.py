"""fsei rename: change an emitter's name, or name a cluster."""

from typing import Annotated

import typer

from . import options


def rename_emitter(
    model_path: options.ModelPath,
    old_name: Annotated[
        str, typer.Argument(metavar="OLD", help="The emitter's present name, or a cluster such as unknown-1.")
    ],
    new_name: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
    merge: Annotated[bool, typer.Option("--merge", help="NEW is enrolled, and is the same transmitter.")] = False,
) -> None:
    """Rename an emitter in a model, or enroll a cluster of unknown bursts under a name."""
    from fsei_core.model.file import lock_model_file, read_model, save_model

    with lock_model_file(model_path):
        model = read_model(model_path)
        model.rename(old_name, new_name, merge)
        save_model(model, model_path)
    change = f"Merged {old_name} into {new_name}" if merge else f"Renamed {old_name} to {new_name}"
    print(f"{change} in {model_path}.")
