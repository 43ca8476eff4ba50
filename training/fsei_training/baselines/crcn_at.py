"""CRCN-AT: a classifier whose embedding also reconstructs its class, with adversarial training."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fsei_core.encoders.module import EncoderModule

from ..encoders import hda_dml
from ..encoders.loop import ForwardPass
from ..encoders.windowing import TrainingWindows
from .adversarial import PERTURBATION_RMS, compute_channel_stds, freeze_running_statistics, prepare_regularized_training


def compute_adversarial_inputs(module: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    """Return `inputs` after one step of the fast gradient sign method, which increases the cross-entropy."""
    probe_inputs = inputs.detach().requires_grad_()
    _, logits = module(probe_inputs)
    (gradient,) = torch.autograd.grad(functional.cross_entropy(logits, targets), probe_inputs)
    return inputs + PERTURBATION_RMS * compute_channel_stds(inputs) * gradient.sign()


class CrcnAtLoss(nn.Module):
    """The reconstruction error of a linear decoder, plus the cross-entropy on adversarial inputs."""

    def __init__(self, module: EncoderModule, windows: TrainingWindows) -> None:
        super().__init__()
        value_count = windows.inputs[0].size
        self.decoder_weight = nn.Parameter(torch.zeros(value_count, module.embedding_size))
        self.decoder_bias = nn.Parameter(torch.zeros(value_count))

    def forward(self, module: nn.Module, batch: ForwardPass, generator: torch.Generator) -> Tensor:
        with freeze_running_statistics(module):
            _, adversarial_logits = module(compute_adversarial_inputs(module, batch.inputs, batch.targets))
        return self.compute_reconstruction_loss(batch) + functional.cross_entropy(adversarial_logits, batch.targets)

    def compute_reconstruction_loss(self, batch: ForwardPass) -> Tensor:
        """Return the mean squared error between each decoded embedding and its class's mean standardized input."""
        standardized = (batch.inputs - batch.inputs.mean((0, 1))) / compute_channel_stds(batch.inputs)
        same_class_weights = functional.normalize(batch.targets @ batch.targets.T, p=1)
        class_means = same_class_weights @ standardized.flatten(1)
        reconstructions = functional.linear(batch.embeddings.float(), self.decoder_weight, self.decoder_bias)
        return functional.mse_loss(reconstructions, class_means)


build_config = hda_dml.build_config
prepare_training = partial(prepare_regularized_training, build_regularizer=CrcnAtLoss)
