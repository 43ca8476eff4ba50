"""The one table of methods. Nothing else branches on a method's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    """How a method weighs its evidence, and which encoder it trains.

    uses_features: the physical features identify the emitter, and not only the signal class.
    trainer_module: the module of `fsei_training.encoders` that trains its encoder, or None. It is named and not
        imported, because PyTorch takes seconds to load.
    base_step_count: the CVCNN's training steps, before the increment for each emitter.
    embedding_weight: the prior weight of the embedding, in log-odds.
    unvalidated_embedding_weight: the same where no recording can be held out.
    has_paper_preset: `--preset paper` applies.
    """

    uses_features: bool
    trainer_module: str | None = None
    base_step_count: int = 0
    embedding_weight: float = 0.0
    unvalidated_embedding_weight: float = 0.0
    has_paper_preset: bool = False


METHODS = {
    "fusion": Method(True, "hda_dml", base_step_count=300, embedding_weight=0.3, unvalidated_embedding_weight=0.3),
    "physical": Method(True),
    "hda-dml": Method(
        False,
        "hda_dml",
        base_step_count=500,
        embedding_weight=4.0,
        unvalidated_embedding_weight=4.0,
        has_paper_preset=True,
    ),
    # From one burst per emitter, TCN-SAM learns the noise as well as the emitter.
    "icvmd-sat": Method(
        False, "icvmd_sat", embedding_weight=4.0, unvalidated_embedding_weight=1.5, has_paper_preset=True
    ),
}


@dataclass(frozen=True)
class PublishedBaseline:
    """A method that a paper compares its own with. Only `fsei evaluate` offers these.

    method: the key of `METHODS` whose input, backbone, step count and scoring it shares.
    trainer_module: the module of `fsei_training.baselines` that trains its encoder.
    """

    method: str
    trainer_module: str


PUBLISHED_BASELINES = {
    "crcn-at": PublishedBaseline("hda-dml", "crcn_at"),
    "vat": PublishedBaseline("hda-dml", "vat"),
    "maml": PublishedBaseline("icvmd-sat", "maml"),
    "interml": PublishedBaseline("icvmd-sat", "interml"),
}
