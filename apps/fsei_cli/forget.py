"""fsei forget: remove an emitter from a model."""

from . import options


def remove_emitter(model_path: options.ModelPath, name: options.EmitterName) -> None:
    """Remove an emitter from a model."""
    from fsei_core.model.file import lock_model_file, read_model, save_model

    with lock_model_file(model_path):
        model = read_model(model_path)
        model.forget(name)
        save_model(model, model_path)
    print(f"Forgot {name}. {model_path} has {len(model.emitters)} emitters.")
