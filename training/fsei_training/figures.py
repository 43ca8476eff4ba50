"""Creates and saves Matplotlib figures without a display."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from fsei_core.errors import wrap_errors
from fsei_core.io.atomic import write_atomically

_DOTS_PER_INCH = 110
_DEFAULT_IMAGE_FORMAT = "png"


def create_figure(width: float, height: float) -> Figure:
    """Return an empty figure; `width` and `height` are in inches."""
    return Figure((width, height), dpi=_DOTS_PER_INCH, layout="constrained")


def escape_label(text: str) -> str:
    """Escape `text` for Matplotlib, which parses `$` as math and omits legend labels that start with `_`."""
    escaped_text = text.replace("$", r"\$")
    return f" {escaped_text}" if text.startswith("_") else escaped_text


def render_figure(figure: Figure, image_format: str = _DEFAULT_IMAGE_FORMAT) -> bytes:
    """Return the contents of an image file of `figure`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format of the suffix of `path`, or as PNG if it has none."""
    image_format = path.suffix.removeprefix(".").lower() or _DEFAULT_IMAGE_FORMAT
    with wrap_errors(f"cannot render {path}"):
        image = render_figure(figure, image_format)
    write_atomically(path, image)
