"""Platt scaling (Platt, 1999): a sigmoid fitted to cross-validated decision values."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.special import expit

from sksvm.aliases import Array
from sksvm.formulations.base import Formulation, TrainingBatch
from sksvm.kernels.storage import to_dense
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolutionBatch, WarmStart

_FOLD_COUNT = 5
# A sigmoid with two parameters cannot resolve smaller errors in the decision values.
_FOLD_TOL = 1e-2


def count_copies(sample_weight: Array) -> Array:
    """Return how many observations each sample represents: its weight if that is an integer."""
    return np.where(sample_weight % 1 == 0, sample_weight, 1.0)


def assign_folds(labels: Array, copy_counts: Array, seed: int) -> Array:
    """Return the fraction of each sample that each fold holds out, of shape (5, n_samples).

    The copies of each class are assigned to the folds in turn, so repeated samples stay in every
    training set, as they would if they were not merged.
    """
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    remainders = copy_counts[order] % _FOLD_COUNT
    first_fold = np.empty(len(labels))
    first_fold[order] = remainders.cumsum() - remainders
    has_extra = (np.arange(_FOLD_COUNT)[:, None] - first_fold) % _FOLD_COUNT < (
        copy_counts % _FOLD_COUNT
    )
    return (copy_counts // _FOLD_COUNT + has_extra) / copy_counts


def calibrate_log_odds(
    formulation: Formulation,
    batch: TrainingBatch,
    solutions: SolutionBatch,
    options: SolverOptions,
    held_out: Array,
    sample_weight: Array,
    copy_counts: Array,
) -> Array:
    """Return the slope and offset of the log-odds of each subproblem, of shape (n, 2).

    The last three arguments have a column for each sample of the batch.
    """
    samples = batch.samples
    is_class = np.array([samples.y > 0, samples.y < 0])
    class_sizes = batch.sum_by_subproblem(is_class * copy_counts)
    # A class of one observation cannot be held out, so its subproblem uses the training values.
    is_split = (class_sizes.min(axis=0) >= 2).repeat(batch.sizes)
    options = options._replace(tol=max(options.tol, _FOLD_TOL), polish=False)
    start, values = WarmStart.from_solution(solutions), np.empty(held_out.shape)
    for fractions, fold_values in zip(held_out, values, strict=True):
        weight = samples.weight * (1 - fractions * is_split)
        fold = replace(batch, samples=samples._replace(weight=weight))
        fold_values[:] = _compute_values(batch, formulation.solve_batch(fold, options, start))
    # Each held-out part of a sample is one observation, in the order of the samples.
    indices, folds = held_out.T.nonzero()
    # Platt's targets stop short of 0 and 1, which keeps the slope finite on separable data.
    smoothing = (1 / (class_sizes + 2)).repeat(batch.sizes, axis=1)
    targets = np.where(samples.y > 0, 1 - smoothing[0], smoothing[1])
    weight = sample_weight[indices] * held_out[folds, indices]
    offsets = np.searchsorted(indices, batch.offsets)
    return fit_sigmoids(values[folds, indices], targets[indices], weight, offsets)


def _compute_values(batch: TrainingBatch, solutions: SolutionBatch) -> Array:
    """Return the decision value of every sample of a batch, including those of zero weight."""
    features, intercepts = batch.samples.features, solutions.intercept.repeat(batch.sizes)
    if solutions.product is not None and solutions.coef is None:
        return solutions.product.values + intercepts
    parts = []
    for index, (first, end) in enumerate(pairwise(batch.offsets)):
        rows, coef = features.rows[first:end], solutions.dual_coef[first:end]
        if solutions.coef is None:
            parts.append(features.gram.matvec(rows, rows[coef != 0], coef[coef != 0]))
        else:
            parts.append(to_dense(features.X[rows] @ solutions.coef[[index]].T)[:, 0])
    return np.concatenate(parts) + intercepts


def fit_sigmoids(values: Array, targets: Array, weight: Array, offsets: Array) -> Array:
    """Minimize the weighted log loss in each segment, by Newton's method (Lin et al., 2007).

    Returns the slope, which is never negative, and the offset of each segment's log-odds.
    """
    starts, sizes = offsets[:-1], np.diff(offsets)
    weight = weight / np.add.reduceat(weight, starts).repeat(sizes)

    def compute_means(terms: Array) -> Array:
        return np.add.reduceat(weight * terms, starts)

    def compute_loss(slope: Array, offset: Array) -> tuple[Array, Array]:
        log_odds = slope.repeat(sizes) * values + offset.repeat(sizes)
        softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
        return compute_means(softplus - targets * log_odds), log_odds

    # An extreme sample would otherwise dominate the loss, and flatten the sigmoid of the others.
    limits = 5 * np.maximum(np.expm1(compute_means(np.log1p(np.abs(values)))), 1e-300).repeat(sizes)
    values = np.clip(values, -limits, limits)
    center = compute_means(values)
    values = values - center.repeat(sizes)
    scale, prior = np.sqrt(compute_means(values**2)), compute_means(targets)
    # The loss is convex, so if it increases with the slope at zero, zero is the best slope.
    is_active = (scale > 1e-12 * np.abs(center)) & (compute_means(targets * values) > 0)
    scale[~is_active] = 1.0
    values /= scale.repeat(sizes)
    slope, offset = np.zeros(len(sizes)), np.log(prior / (1 - prior))
    loss, log_odds = compute_loss(slope, offset)
    for _ in range(100):
        probability = expit(log_odds)
        residual, variance = targets - probability, probability * (1 - probability) + 1e-12
        a, b, c = (
            compute_means(variance * values**2),
            compute_means(variance * values),
            compute_means(variance),
        )
        r, s = compute_means(residual * values), compute_means(residual)
        determinant = np.where(is_active, a * c - b * b, np.inf)
        step = np.array([c * r - b * s, a * s - b * r]) / determinant
        while True:
            new_loss, log_odds = compute_loss(slope + step[0], offset + step[1])
            is_worse = (new_loss > loss) & (np.abs(step).max(axis=0) > 1e-3)
            if not is_worse.any():
                break
            step[:, is_worse] /= 2
        slope, offset, loss = slope + step[0], offset + step[1], new_loss
        is_active &= np.abs(step).max(axis=0) > 1e-5
        if not is_active.any():
            break
    return np.column_stack([slope / scale, offset - slope * center / scale])
