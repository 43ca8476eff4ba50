"""The entry point: registers the commands and reports errors without a traceback."""

import logging
import os
import sys
from collections.abc import Callable

import typer

from fsei_core import FseiError, __version__

from . import doctor, embed, enroll, evaluate, export, forget, identify, inspect, label, rename, simulate, train
from .watch.command import watch_source

# In the order of `fsei --help`. Each function's docstring is its help text.
COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.train_model,
    "identify": identify.identify_bursts,
    "watch": watch_source,
    "enroll": enroll.enroll_emitter,
    "forget": forget.remove_emitter,
    "rename": rename.rename_emitter,
    "evaluate": evaluate.evaluate_methods,
    "embed": embed.embed_recordings,
    "export": export.export_model,
    "label": label.label_bursts,
    "simulate": simulate.simulate_recordings,
    "inspect": inspect.inspect_file,
    "doctor": doctor.check_installation,
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command_name, command_function in COMMANDS.items():
    app.command(command_name)(command_function)


@app.callback(invoke_without_command=True)
def handle_global_options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Identify radio transmitters by their hardware fingerprints."""
    if version:
        print(f"gr-fsei {__version__}")
        raise typer.Exit


def main() -> None:
    # PyTorch's OpenMP threads busy-wait by default, which slows training many times over on a loaded CPU.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.basicConfig(format="note: %(message)s")
    try:
        app()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout so that the flush at exit does not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (FseiError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: there is not enough memory for this input")
