"""The options of a training run."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from fsei_core.errors import FseiError, require_choice, require_integer, require_number
from fsei_core.limits import MAX_BURST_SAMPLES

from .methods import METHODS, PUBLISHED_BASELINES

ProgressCallback = Callable[[str, int, int], None]
"""Called with the stage's name, the number of completed steps and the total number of steps."""

PAPER_PRESET = "paper"
MAX_SEED = 2**63 - 1
MAX_PPM = 1000
MAX_COUNT = 10**8
MIN_SLICE_LENGTH = 64
# The fields of `Recipe` that only one `Method.trainer_module` reads.
TRAINER_BY_OPTION = {
    "encoder": "hda_dml",
    "attention_from": "icvmd_sat",
    "special_bands": "icvmd_sat",
    "hard_decisions": "icvmd_sat",
}
# The fields that another one excludes. They shape a network or its training, which that one replaces.
EXCLUDED_OPTIONS = {
    "pretrained": ("preset", "ablation", "baseline", *TRAINER_BY_OPTION),
    "encoder": ("preset", "baseline"),
}


@dataclass(frozen=True)
class Ablation:
    """The techniques of HDA-DML that are enabled. The default is the complete method."""

    use_rotation: bool = True
    use_cutmix: bool = True
    use_triplet_loss: bool = True


ABLATIONS = {
    "softmax": Ablation(use_rotation=False, use_cutmix=False, use_triplet_loss=False),
    "triplet": Ablation(use_rotation=False, use_cutmix=False),
    "rotation": Ablation(use_cutmix=False, use_triplet_loss=False),
}


def ignore_progress(stage: str, completed_count: int, total_count: int) -> None:
    pass


@dataclass(frozen=True)
class Recipe:
    """docs/commands.md documents each field as the option of `fsei train` with the same name.

    slice_length: the option `--slice`, in samples.
    baseline: a key of `PUBLISHED_BASELINES`, whose training replaces the method's. Only `fsei evaluate` sets it.
    validate: calibrate the embedding by two-fold cross-validation, which trains two additional encoders.
    """

    method: str = "fusion"
    preset: str | None = None
    shots: int | None = None
    seed: int = 0
    device: str = "auto"
    steps: int | None = None
    band: tuple[float, float] | None = None
    span: tuple[float, float] | None = None
    ignore_carrier: bool = False
    ppm: float = 0.0
    attention_from: str | None = None
    special_bands: tuple[tuple[float, float], ...] = ()
    hard_decisions: bool = False
    ablation: str | None = None
    baseline: str | None = None
    validate: bool = True
    slice_length: int | None = None
    pretrained: str | os.PathLike[str] | None = None
    encoder: str | None = None

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        if self.preset:
            require_choice("preset", self.preset, (PAPER_PRESET,))
        if self.ablation:
            require_choice("ablation", self.ablation, ABLATIONS)
        if self.baseline:
            names = [name for name, baseline in PUBLISHED_BASELINES.items() if baseline.method == self.method]
            require_choice(f"the baseline of method {self.method!r}", self.baseline, names)
        require_integer("seed", self.seed, 0, MAX_SEED)
        require_number("ppm", self.ppm, -MAX_PPM, MAX_PPM)
        if self.shots is not None:
            require_integer("shots", self.shots, 1, MAX_COUNT)
        if self.steps is not None:
            require_integer("steps", self.steps, 1, MAX_COUNT)
        if self.slice_length is not None:
            require_integer("slice_length", self.slice_length, MIN_SLICE_LENGTH, MAX_BURST_SAMPLES // 2)
        self._check_method_options()

    def _check_method_options(self) -> None:
        if self.preset and not METHODS[self.method].has_paper_preset:
            supported = [name for name, method in METHODS.items() if method.has_paper_preset]
            raise FseiError(f"the paper preset requires method {' or '.join(supported)}, not {self.method!r}")
        for option, trainer_module in TRAINER_BY_OPTION.items():
            supported = [name for name, method in METHODS.items() if method.trainer_module == trainer_module]
            if getattr(self, option) and self.method not in supported:
                raise FseiError(f"{option} requires method {' or '.join(supported)}, not {self.method!r}")
        for option, excluded_options in EXCLUDED_OPTIONS.items():
            for excluded in excluded_options:
                if getattr(self, option) and getattr(self, excluded):
                    raise FseiError(f"{option} cannot be combined with {excluded}={getattr(self, excluded)!r}")

    @property
    def is_published_variant(self) -> bool:
        """Whether the run reproduces a paper's configuration, which does not adapt to the size of the data."""
        return bool(self.preset or self.ablation or self.baseline)

    @property
    def is_hda_dml_paper_preset(self) -> bool:
        return self.preset == PAPER_PRESET and METHODS[self.method].trainer_module == "hda_dml"
