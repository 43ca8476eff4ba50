"""Kernels that solve the normal equations of a small least-squares problem, and give the solution's variances.

The first `complex_count` parameters are complex, and the others are real. Matrices are complex128 lower triangles.
"""

import math

import numpy as np

from ..jit import compile_kernel


@compile_kernel()
def compute_gram_matrix(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the matrix of Σ rows*[i]·rows[j] over the columns of the complex128 `rows` where `mask` is true."""
    gram = np.zeros((len(rows), len(rows)), np.complex128)
    floats = rows.view(np.float64)
    # On interleaved floats, a complex inner product is two real ones, which vectorize.
    masked_row = np.empty(2 * len(mask))
    rotated_row = np.empty(2 * len(mask))
    for row in range(len(rows)):
        for k in range(len(mask)):
            value = rows[row, k] if mask[k] else 0j
            masked_row[2 * k] = value.real
            masked_row[2 * k + 1] = value.imag
            rotated_row[2 * k] = -value.imag
            rotated_row[2 * k + 1] = value.real
        for column in range(row + 1):
            real = 0.0
            imag = 0.0
            for k in range(len(masked_row)):
                real += floats[column, k] * masked_row[k]
                imag += floats[column, k] * rotated_row[k]
            gram[row, column] = complex(real, imag)
    return gram


@compile_kernel()
def factor_cholesky(matrix: np.ndarray, complex_count: int) -> bool:
    """Replace the normal matrix with its Cholesky factor. Return False if it is not positive definite."""
    floats = matrix.view(np.float64)
    rotated_row = np.empty(2 * len(matrix))  # As in `compute_gram_matrix`.
    for column in range(len(matrix)):
        for k in range(column):
            rotated_row[2 * k] = -matrix[column, k].imag
            rotated_row[2 * k + 1] = matrix[column, k].real
        scale = 0.0
        for row in range(column, len(matrix)):
            real = matrix[row, column].real
            imag = matrix[row, column].imag
            for k in range(2 * column):
                real -= floats[row, k] * floats[column, k]
                imag -= floats[row, k] * rotated_row[k]
            if row == column:
                if not real > 0:
                    return False
                scale = 1 / math.sqrt(real)
            is_complex = column < complex_count and row > column
            matrix[row, column] = complex(scale * real, scale * imag if is_complex else 0.0)
    return True


@compile_kernel()
def _substitute_forward(factor: np.ndarray, vector: np.ndarray, complex_count: int) -> np.ndarray:
    solution = vector.copy()
    for column in range(len(vector)):
        total = solution[column]
        if total == 0:
            continue
        scale = 1 / factor[column, column].real
        value = complex(scale * total.real, scale * total.imag if column < complex_count else 0.0)
        solution[column] = value
        for row in range(column + 1, len(vector)):
            solution[row] -= factor[row, column] * value
    return solution


@compile_kernel()
def solve_normal_equations(factor: np.ndarray, right_hand_side: np.ndarray, complex_count: int) -> np.ndarray:
    """Return the parameters, given the `factor` from `factor_cholesky`."""
    solution = _substitute_forward(factor, right_hand_side, complex_count)
    for row in range(len(solution) - 1, -1, -1):
        value = solution[row] * (1 / factor[row, row].real)
        solution[row] = value
        for k in range(row):
            solution[k] -= factor[row, k].conjugate() * value
    return solution


@compile_kernel()
def compute_combination_variance(factor: np.ndarray, weights: np.ndarray, complex_count: int) -> float:
    """Return the variance of Re Σ weights*·parameters, for noise whose real and imaginary parts have variance 1."""
    root = _substitute_forward(factor, weights, complex_count)
    variance = 0.0
    for k in range(len(root)):
        variance += root[k].real * root[k].real + root[k].imag * root[k].imag
    return variance


@compile_kernel()
def compute_parameter_variance(factor: np.ndarray, index: int, complex_count: int) -> float:
    """Return `compute_combination_variance` for the real part of the parameter at `index`."""
    weights = np.zeros(len(factor), np.complex128)
    weights[index] = 1
    return compute_combination_variance(factor, weights, complex_count)
