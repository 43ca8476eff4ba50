"""fsei identify: classify the bursts of recordings."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fsei_core import FseiError, keys
from fsei_core.io.live.pipe import PipeConnection, is_pipe_source
from fsei_core.io.live.read_ahead import ReadAheadBuffer

from . import options
from .console import MISSING_VALUE, format_boolean, print_device, print_note, print_table, show_progress

if TYPE_CHECKING:
    from fsei_core.burst import Burst
    from fsei_core.scoring.decision import Verdict

_TABLE_HEADER = ("file", "time, s", "SNR, dB", "emitter", "best match", "confidence")
_EXPLANATION_HEADER = ("  feature", "measured", "expected", "±", "unit", "log odds", "share")
_MAX_STREAM_TABLE_ROWS = 1000


def identify_bursts(
    model_path: options.ModelPath,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Recordings or directories of them; or one FIFO, or - for standard input."
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Stream one JSON line per burst.")] = False,
    false_reject: options.FalseReject = None,
    min_confidence: options.MinConfidence = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show each feature's share of each score.")] = False,
    no_adapt: Annotated[
        bool, typer.Option("--no-adapt", help="Do not follow the receiver's offset or the emitters' drift.")
    ] = False,
    receiver: options.Receiver = None,
    claimed_id: Annotated[str | None, typer.Option(help="Verify that the bursts are from this emitter.")] = None,
    ppm: options.Ppm = 0.0,
    device: options.Device = "auto",
    max_gap: options.MaxGap = None,
    threshold: options.Threshold = None,
    sample_rate: options.SampleRate = None,
    center_freq: options.CenterFrequency = None,
    sample_format: options.SampleFormat = None,
    channel: options.Channel = None,
    layout: options.Layout = None,
) -> None:
    """Identify the transmitter of each burst in recordings or in a pipe."""
    pipe_buffer = _open_pipe(files)  # Before the imports, which take long enough to overflow a writer such as rtl_sdr.

    from fsei_core import load_model
    from fsei_core.burst import normalize_name
    from fsei_core.detection.offline import override_config_factory
    from fsei_core.io.live.sample_stream import SampleStream
    from fsei_core.model.id_record import map_ids_to_emitters
    from fsei_core.tracking.tracker import Tracker
    from fsei_training.data.sources import RecordingOptions

    from .burst_reader import add_default_metadata, open_recordings, read_bursts, read_stream_batches

    thresholds: dict[str, Any] = {"false_reject": false_reject, "min_confidence": min_confidence}
    model = load_model(
        model_path, device, ppm=ppm, **{key: value for key, value in thresholds.items() if value is not None}
    )
    config_factory = override_config_factory(model.get_detector_config, max_gap, threshold)
    if pipe_buffer:
        stream = SampleStream(pipe_buffer, sample_rate, center_freq, sample_format, model.sample_rate)
        file_names = [str(files[0])]
        if not sample_rate:
            print_note(f"assuming a sample rate of {stream.sample_rate / 1e3:.9g} kS/s")
    else:
        recording_options = RecordingOptions(sample_rate, center_freq, sample_format, channel, layout)
        recordings = open_recordings(files, recording_options, every_channel=True)
        file_names = [str(recording.path) for recording in recordings]
    print_device(device, model.device)
    if claimed_id is not None and normalize_name(claimed_id) not in map_ids_to_emitters(
        model.emitters, model.id_records
    ):
        print_note(f"{claimed_id!r} is not enrolled, so no burst can be verified")

    tracker = Tracker(model, adapt=not no_adapt, follow_ids=False)
    printer = _VerdictPrinter(as_json, explain, has_claim=claimed_id is not None)

    def identify_batch(bursts: Iterable["Burst"]) -> None:
        bursts = add_default_metadata(bursts, {keys.CLAIMED_ID: claimed_id, keys.RECEIVER: receiver})
        for verdict in tracker.identify_stream(bursts, explain):
            printer.add_verdict(verdict)

    if pipe_buffer:
        with suppress(KeyboardInterrupt):  # The normal end of an endless input.
            for batch in read_stream_batches(stream, config_factory, file_names[0]):
                identify_batch(batch)
                printer.print_rows(_MAX_STREAM_TABLE_ROWS)
                sys.stdout.flush()
    else:
        with show_progress() as on_progress:
            identify_batch(read_bursts(recordings, config_factory, on_progress))
    printer.print_rows()
    for file_name in file_names:
        if file_name not in printer.files_with_bursts:
            print_note(f"no burst was found in {file_name}")


def _open_pipe(paths: list[Path]) -> ReadAheadBuffer | None:
    """Start reading if `paths` is `-` or a FIFO. Return None if they are recordings."""
    if not any(is_pipe_source(str(path)) for path in paths):
        return None
    if len(paths) > 1:
        raise FseiError("standard input or a FIFO must be the only FILE")
    return ReadAheadBuffer(PipeConnection(str(paths[0]), follow=False))


class _VerdictPrinter:
    """Prints JSON lines and explanations at once, and collects the rows of a table."""

    def __init__(self, as_json: bool, explain: bool, has_claim: bool) -> None:
        self.files_with_bursts: set[str] = set()
        self._as_json = as_json
        self._explain = explain
        self._has_claim = has_claim
        self._rows: list[list[str]] = []

    def add_verdict(self, verdict: "Verdict") -> None:
        from fsei_core.io.jsonl import format_json_line

        self.files_with_bursts.add(verdict.file)
        if self._as_json:
            print(format_json_line(verdict.to_dict()))
            return
        self._rows.append(_format_verdict_row(verdict, self._has_claim))
        if self._explain:
            self.print_rows()
            print_table([_EXPLANATION_HEADER, *map(_format_explanation_row, verdict.explanation or ())])
            print()

    def print_rows(self, min_row_count: int = 1) -> None:
        """Print and discard the rows, if there are `min_row_count`. The last column is omitted if it is empty."""
        if len(self._rows) < min_row_count:
            return
        header = [*_TABLE_HEADER, "verified"] if self._has_claim else [*_TABLE_HEADER]
        table = [[*header, "reason", "cluster"], *self._rows]
        has_cluster = any(row[-1] for row in self._rows)
        print_table(table if has_cluster else [row[:-1] for row in table])
        self._rows = []


def _format_explanation_row(entry: dict[str, Any]) -> list[str]:
    values = (f"{entry['measured']:.6g}", f"{entry['expected']:.6g}", f"{entry['std']:.2g}")
    return [f"  {entry['feature']}", *values, entry["unit"], f"{entry['log_odds']:+.1f}", f"{entry['share']:+.0%}"]


def _format_verdict_row(verdict: "Verdict", has_claim: bool) -> list[str]:
    row = [
        verdict.file,
        f"{verdict.start_sample / verdict.sample_rate:.4f}",
        f"{verdict.snr_db:.1f}" if keys.SNR_DB in verdict.meta else MISSING_VALUE,
        verdict.emitter_id,
        verdict.best_match,
        f"{verdict.confidence:.2f}",
    ]
    if has_claim:
        row.append(format_boolean(verdict.verified))
    return [*row, verdict.reason or "", verdict.cluster_id or ""]
