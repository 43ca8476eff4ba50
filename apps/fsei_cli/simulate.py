"""fsei simulate: write recordings of simulated transmitters."""

from pathlib import Path
from typing import Annotated, Any

import typer

from . import options

_HAMMERSTEIN_SCENARIO = "hammerstein"
_SENSORS_SCENARIO = "sensors"
_SCENARIO_HELP = (
    "QPSK radios: radios, thirty, equal-carriers, swapped-payloads, another-day, another-receiver or impostor. "
    "Other waveforms: wifi, zigbee, ble, lora, 16qam, mode-s, ook, fsk or hammerstein. "
    "One stream for `fsei watch`: sensors."
)


def simulate_recordings(
    scenario: Annotated[str, typer.Argument(help=_SCENARIO_HELP)],
    output_directory: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory.")],
    emitters: Annotated[
        int | None, typer.Option(help="The number of emitters. Overrides the scenario's default.")
    ] = None,
    runs: Annotated[int | None, typer.Option(help="Recordings per emitter and directory.  [default: 5]")] = None,
    bursts: Annotated[
        int | None, typer.Option(help="Bursts per recording; for hammerstein, per emitter.  [default: 2; 60]")
    ] = None,
    snr: Annotated[float | None, typer.Option(help="The SNR in dB.  [default: 25; for hammerstein, -4 to 20]")] = None,
    equal_carriers: Annotated[
        bool, typer.Option("--equal-carriers", help="Give all emitters the same mean carrier offset.")
    ] = False,
    seed: options.Seed = 0,
) -> None:
    """Write labeled SigMF recordings of simulated transmitters, for enrollment and testing."""
    from fsei_core.errors import FseiError, require_choice
    from fsei_training.simulation.hammerstein import simulate_hammerstein
    from fsei_training.simulation.scenarios import SCENARIOS, simulate_scenario
    from fsei_training.simulation.sensors import write_sensor_scenario
    from fsei_training.simulation.writer import write_recordings

    require_choice("the scenario", scenario, [*SCENARIOS, _HAMMERSTEIN_SCENARIO, _SENSORS_SCENARIO])
    parameters = {"emitters": emitters, "runs": runs, "bursts": bursts, "snr_db": snr}
    overrides: dict[str, Any] = {name: value for name, value in parameters.items() if value is not None}
    if scenario == _SENSORS_SCENARIO:
        if equal_carriers or overrides.keys() - {"snr_db"}:
            raise FseiError("the sensors scenario has a fixed schedule, and accepts only --snr and --seed")
        print(f"Wrote {write_sensor_scenario(output_directory, seed, **overrides)}.")
        return
    if scenario == _HAMMERSTEIN_SCENARIO:
        if emitters is not None or runs is not None:
            raise FseiError("the hammerstein scenario has fixed emitters and accepts neither --emitters nor --runs")
        if equal_carriers:
            raise FseiError("the hammerstein scenario has random carriers and does not accept --equal-carriers")
        recordings = simulate_hammerstein(seed, **overrides)
    else:
        recordings = simulate_scenario(scenario, seed, equal_carriers=equal_carriers, **overrides)
    recording_count = write_recordings(recordings, output_directory)
    print(f"Wrote {recording_count} simulated recordings to {output_directory}.")
