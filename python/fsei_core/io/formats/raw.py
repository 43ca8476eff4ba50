"""Reader for samples without a header."""

from ...errors import FseiError
from ..dtype_check import check_datatype
from ..layout_check import is_real_signal
from ..options import ReadOptions
from ..recording import Recording, Segment
from ..samples import map_samples, parse_datatype, read_excerpts
from ..storage import StoredFile


def read_raw(file: StoredFile, stated_datatype: str | None, options: ReadOptions) -> Recording:
    """Open `file`. `stated_datatype` is that of its extension or its sidecar."""
    datatype = options.choose_datatype(file.display_path, stated_datatype)
    samples = map_samples(file, datatype, 0, file.size)
    check_datatype(samples, datatype)
    # Some programs use .s16 and the like for real samples, and others for I/Q pairs.
    if not samples.is_complex and not options.sample_format and options.value_layout != "real":
        dtype = parse_datatype(datatype)[0]
        component_type = f"{dtype.kind}{8 * dtype.itemsize}"
        if options.value_layout == "interleaved":
            samples = map_samples(file, f"c{component_type}", 0, file.size)
        elif not is_real_signal(read_excerpts(samples.rows)[..., 0]):
            raise FseiError(
                f"its values may be I/Q pairs or real samples; "
                f"specify --format c{component_type} or --format r{component_type}"
            )
    return Recording(file.display_path, [Segment(0, samples)])
