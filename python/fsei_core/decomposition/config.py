"""The parameters of ICVMD."""

from dataclasses import dataclass

from ..detection.config import check_band
from ..errors import FseiError, require_number
from .admm import check_admm_parameters

_MAX_SPECIAL_BANDS = 8


@dataclass(frozen=True)
class IcvmdConfig:
    """ICVMD parameters. `n_modes` and `alpha` are pairs: (negative frequencies, positive frequencies).

    n_modes, alpha, tau, tol, max_iter: as in `vmd`.
    screen_db: modes within this many dB of the peak spectral density belong to the signal component.
    special_bands: (low, high) pairs in cycles per sample; each band becomes a separate component.
    plain: use CVMD, which has no DC component and no regrouping; the signal component is the sum of the modes.
    """

    n_modes: tuple[int, int] = (5, 5)
    alpha: tuple[float, float] = (2000.0, 2000.0)
    tau: float = 0.0
    tol: float = 1e-4
    max_iter: int = 30
    screen_db: float = 8.0
    special_bands: tuple[tuple[float, float], ...] = ()
    plain: bool = False

    def __post_init__(self) -> None:
        if len(self.n_modes) != 2:
            raise FseiError(f"n_modes must be one value or two, not {self.n_modes!r:.60}")
        if len(self.alpha) != 2:
            raise FseiError(f"alpha must be one value or two, not {self.alpha!r:.60}")
        if len(self.special_bands) > _MAX_SPECIAL_BANDS:
            raise FseiError(
                f"special_bands must have at most {_MAX_SPECIAL_BANDS} bands, not {len(self.special_bands)}"
            )
        for n_modes, alpha in zip(self.n_modes, self.alpha, strict=True):
            check_admm_parameters(n_modes, alpha, self.tau, self.tol, self.max_iter)
        require_number("screen_db", self.screen_db, 0, 200)
        for band in self.special_bands:
            check_band(band)
            require_number("the magnitude of a special_bands edge, in cycles per sample,", max(map(abs, band)), 0, 0.5)

    @property
    def part_names(self) -> list[str]:
        """The component names, in the row order of `Decomposition.parts`."""
        special_names = [f"special{index}" for index in range(len(self.special_bands))]
        return ["signal", "feature", *special_names, "residual"]
