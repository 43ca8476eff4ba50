"""Virtual adversarial training: a penalty on the change of the prediction in its most sensitive direction."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..encoders import hda_dml
from ..encoders.loop import ForwardPass
from .adversarial import PERTURBATION_RMS, compute_channel_stds, freeze_running_statistics, prepare_regularized_training

# The step of the finite difference, in the unit of PERTURBATION_RMS. It must exceed the rounding of bfloat16.
_PROBE_RMS = 0.01
_MIN_NORM = 1e-18


def compute_divergence(logits: Tensor, perturbed_logits: Tensor) -> Tensor:
    """Return the mean Kullback-Leibler divergence from the prediction `logits`, which gets no gradient."""
    log_probabilities = logits.detach().float().log_softmax(1)
    return functional.kl_div(perturbed_logits.log_softmax(1), log_probabilities, reduction="batchmean", log_target=True)


def find_virtual_perturbation(module: nn.Module, inputs: Tensor, logits: Tensor, generator: torch.Generator) -> Tensor:
    """Return, for each window, the perturbation that changes `logits` most, by one power iteration."""
    channel_stds = compute_channel_stds(inputs)
    direction = torch.randn(inputs.shape, generator=generator, device=inputs.device, requires_grad=True)
    _, probe_logits = module(inputs + _PROBE_RMS * channel_stds * direction)
    (gradient,) = torch.autograd.grad(compute_divergence(logits, probe_logits), direction)
    unit_norm_direction = functional.normalize(gradient, dim=(1, 2), eps=_MIN_NORM)  # type: ignore[arg-type]
    return PERTURBATION_RMS * math.sqrt(inputs[0].numel()) * channel_stds * unit_norm_direction


class VatLoss(nn.Module):
    """The divergence between the predictions with and without the virtual adversarial perturbation."""

    def forward(self, module: nn.Module, batch: ForwardPass, generator: torch.Generator) -> Tensor:
        with freeze_running_statistics(module):
            perturbation = find_virtual_perturbation(module, batch.inputs, batch.logits, generator)
            _, perturbed_logits = module(batch.inputs + perturbation)
        return compute_divergence(batch.logits, perturbed_logits)


build_config = hda_dml.build_config
prepare_training = partial(prepare_regularized_training, build_regularizer=lambda module, windows: VatLoss())
