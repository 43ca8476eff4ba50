"""Tables, notes and progress bars. User-supplied text is never parsed as markup."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

# Called with the stage name, the completed count and the total count.
ProgressCallback = Callable[[str, int, int], None]

MISSING_VALUE = "–"


def format_boolean(value: bool | None) -> str:
    return "yes" if value else "no"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print one line per row. Each column is as wide as its longest cell, so no cell is truncated or wrapped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        print("  ".join(cells).rstrip())


def print_note(message: str) -> None:
    print(f"note: {message}", file=sys.stderr)


def print_device(requested_device: str, selected_device: str) -> None:
    """Report `selected_device` if it was selected automatically."""
    if requested_device == "auto":
        print_note(f"running on {selected_device}")


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Show a progress bar if stderr is a terminal, and yield the callback that updates it."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not console.is_terminal, redirect_stdout=sys.stdout.isatty()
    ) as progress_bar:
        task_id = progress_bar.add_task("Reading", total=None)

        def update_progress(stage: str, completed_count: int, total_count: int) -> None:
            progress_bar.update(task_id, description=stage, completed=completed_count, total=total_count)

        yield update_progress
