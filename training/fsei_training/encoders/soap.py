"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient covariances.

It suits small networks whose useful features are much weaker than correlated nuisance features.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM_DECAY = 0.9
_VARIANCE_DECAY = 0.97
_BASIS_UPDATE_INTERVAL = 20  # In steps.
_INITIAL_BASIS_UPDATE_COUNT = 4  # The first covariances have low rank, so their bases change quickly.
_EPSILON = 1e-8


class Soap:
    """Updates `parameters` from their gradients, with decoupled `weight_decay`."""

    def __init__(self, parameters: Iterable[nn.Parameter], weight_decay: float) -> None:
        self._states = [_ParameterState(parameter) for parameter in parameters]
        self._weight_decay = weight_decay
        self._step_count = 0

    @torch.no_grad()
    def update_parameters(self, learning_rate: float) -> None:
        self._step_count += 1
        for state in self._states:
            update = state.compute_update(self._step_count)
            state.parameter.mul_(1 - learning_rate * self._weight_decay).sub_(update, alpha=learning_rate)


class _ParameterState:
    """The moments of one parameter's gradient, as a matrix of outputs by inputs. A bias is one row."""

    def __init__(self, parameter: nn.Parameter) -> None:
        self.parameter = parameter
        row_count = len(parameter) if parameter.ndim > 1 else 1
        column_count = parameter.numel() // row_count
        self.momentum = parameter.new_zeros(row_count, column_count)
        self.rotated_variance = parameter.new_zeros(row_count, column_count)
        self.row_covariance = parameter.new_zeros(row_count, row_count)
        self.column_covariance = parameter.new_zeros(column_count, column_count)
        self.row_basis = torch.eye(row_count, device=parameter.device)
        self.column_basis = torch.eye(column_count, device=parameter.device)

    def compute_update(self, step_number: int) -> Tensor:
        """Accumulate the gradient of step `step_number`, counted from 1, and return the normalized update."""
        assert self.parameter.grad is not None
        gradient = self.parameter.grad.reshape(self.momentum.shape)
        self.row_covariance.addmm_(gradient, gradient.T, beta=_VARIANCE_DECAY)
        self.column_covariance.addmm_(gradient.T, gradient, beta=_VARIANCE_DECAY)
        if step_number <= _INITIAL_BASIS_UPDATE_COUNT or step_number % _BASIS_UPDATE_INTERVAL == 1:
            self.row_basis = _compute_eigenbasis(self.row_covariance)
            self.column_basis = _compute_eigenbasis(self.column_covariance)
        self.momentum.lerp_(gradient, 1 - _MOMENTUM_DECAY)
        self.rotated_variance.lerp_(self._rotate_matrix(gradient).square(), 1 - _VARIANCE_DECAY)
        rotated_momentum = self._rotate_matrix(self.momentum) / (1 - _MOMENTUM_DECAY**step_number)
        rotated_std = (self.rotated_variance / (1 - _VARIANCE_DECAY**step_number)).sqrt()
        update = self.row_basis @ (rotated_momentum / (rotated_std + _EPSILON)) @ self.column_basis.T
        return update.view(self.parameter.shape)

    def _rotate_matrix(self, matrix: Tensor) -> Tensor:
        return self.row_basis.T @ matrix @ self.column_basis


def _compute_eigenbasis(covariance: Tensor) -> Tensor:
    # In float32, the decomposition of a singular covariance can fail to converge.
    return torch.linalg.eigh(covariance.double()).eigenvectors.float()
