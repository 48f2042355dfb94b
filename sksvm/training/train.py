"""The training function of every estimator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sksvm.aliases import Array, Matrix
from sksvm.formulations.base import ABSENT_CLASS_SCORE, Formulation
from sksvm.kernels.storage import stack_rows
from sksvm.solvers.options import SolverOptions
from sksvm.solvers.solution import SolutionBatch, WarmStart
from sksvm.training import calibration
from sksvm.training.dataset import Dataset
from sksvm.training.multiclass import order_by_class
from sksvm.training.parallel import Progress, run_jobs, show_progress
from sksvm.workers import count_workers

#: With at most this many distinct samples, a fit continues to rounding error.
_MAX_POLISHED_SAMPLES = 256
# A batch holds this many samples, or this many times those of the dataset, so memory is O(n).
_MIN_BATCH_SIZE, _MAX_BATCH_REPETITIONS = 2**16, 10
# The log-odds of a subproblem in which a class has no weight.
_CERTAIN_LOG_ODDS = 40
_COPIED_FIELDS = (
    "intercept",
    "duality_gap",
    "kkt_violation",
    "n_iter",
    "status",
    "norm",
    "separable",
)


class PathStart(NamedTuple):
    """The solution of a batch, as the start of a fit on the same dataset with a larger C."""

    start: WarmStart
    #: For each subproblem, the multiple of its coefficients that is best without their bounds.
    best_factors: Array

    @classmethod
    def from_solutions(cls, solutions: SolutionBatch) -> PathStart:
        """Return the start of the next fit."""
        with np.errstate(all="ignore"):
            best_factors = 0.5 - solutions.dual_objective / solutions.norm**2
        return cls(WarmStart.from_solution(solutions), best_factors)

    def scale_start(self, factor: float, sizes: Array) -> WarmStart:
        """Return the initial point for C multiplied by ``factor``.

        Coefficients grow with C where their bounds hold them back, and otherwise change little.
        """
        return self.start.scale(factor, self.best_factors > factor ** (1 / 3), sizes)


class InitialModel(NamedTuple):
    """The coefficients that a fit starts from."""

    #: In the layout of `TrainedModel`.
    support: Array | None = None
    dual_coef: Array | None = None
    #: A row of weights, followed by the intercept, for each decision function.
    weights: Array | None = None
    #: Replaces the above with `TrainedModel.starts` of a fit on the same dataset.
    starts: Sequence[PathStart] = ()
    #: The ratio of C to that of the initial model.
    factor: float = 1.0


class TrainedModel(NamedTuple):
    """The decision functions of all subproblems. Vectors have an entry for each subproblem."""

    #: Indices of the support vectors in X, grouped by class, and their coefficients.
    support: Array
    dual_coef: Array
    #: The weights, for the linear kernel only.
    coef: Matrix | None
    intercept: Array
    #: The value of the program that the formulation's ``to_cvxpy`` returns.
    objective: Array
    duality_gap: Array
    kkt_violation: Array
    n_iter: Array
    status: Array
    norm: Array
    separable: Array
    #: The slope and offset of each sigmoid, of shape ``(n_subproblems, 2)``.
    log_odds: Array
    #: The solver's final state for each batch of subproblems, if it was requested.
    starts: Sequence[PathStart]


class _BatchResult(NamedTuple):
    #: The fields of `TrainedModel` that have an entry for each subproblem.
    vectors: dict[str, Array]
    coef: Matrix | None
    #: The nonzero entries of ``dual_coef_``: layout row, index in X, and value.
    terms: tuple[Array, ...]
    start: PathStart | None


def train_model(
    dataset: Dataset,
    formulation: Formulation,
    options: SolverOptions,
    initial: InitialModel,
    *,
    keep_support: bool = True,
    keep_starts: bool = False,
    calibration_seed: int | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> TrainedModel:
    """Solve a formulation on every subproblem of a dataset.

    Parameters
    ----------
    dataset : Dataset
        The training data.
    formulation : Formulation
        The problem to solve.
    options : SolverOptions
        The stopping criteria.
    initial : InitialModel
        The warm start, which may be empty.
    keep_support : bool, default=True
        Whether to return support vectors and dual coefficients.
    keep_starts : bool, default=False
        Whether to return the solver's state, for another fit on this dataset.
    calibration_seed : int, default=None
        The seed of the folds for Platt scaling, or None for no calibration.
    n_jobs : int, default=None
        The number of joblib workers.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    TrainedModel
        The decision functions and their certificates.
    """
    worker = _Worker(
        dataset, formulation, options, initial, keep_support, keep_starts, calibration_seed
    )
    batches, constant_signs = _group_subproblems(dataset, n_jobs, verbose)
    with show_progress(verbose, sum(map(len, batches)), "problem", options.tol) as progress:
        results = run_jobs(worker, list(enumerate(batches)), n_jobs, progress)
    return _assemble_model(dataset, results, constant_signs)


def _group_subproblems(
    dataset: Dataset, n_jobs: int | None, verbose: bool
) -> tuple[list[Array], Array]:
    """Return batches of subproblem indices, and the sign of each subproblem's only class.

    The sign is NaN if both classes have weight. Only those subproblems are in a batch.
    """
    subproblems, samples = dataset.subproblems, dataset.merged.samples
    if subproblems is None or dataset.class_count == 2:
        return [np.zeros(1, np.intp)], np.array([np.nan])
    class_sizes = np.bincount(samples.y, samples.weight > 0, dataset.class_count)
    positive, negative = subproblems.count_samples(class_sizes)
    is_solved = (positive > 0) & (negative > 0)
    max_size = max(_MIN_BATCH_SIZE, _MAX_BATCH_REPETITIONS * len(samples.y))
    # A progress bar advances once for each batch.
    batch_count = count_workers(n_jobs) * (10 if verbose else 1)
    batch_count *= math.ceil((positive + negative).sum() / max_size / batch_count)
    indices = is_solved.nonzero()[0]
    signs = np.where(is_solved, np.nan, np.sign(positive - negative))
    batch_count = min(batch_count, len(indices))
    return np.array_split(indices, batch_count) if batch_count > 1 else [indices], signs


@dataclass(frozen=True)
class _Worker:
    """Solves batches of subproblems, in this process or another."""

    dataset: Dataset
    formulation: Formulation
    options: SolverOptions
    initial: InitialModel
    keep_support: bool
    keep_starts: bool
    calibration_seed: int | None

    def __call__(self, jobs: Sequence[tuple[int, Array]], progress: Progress) -> list[_BatchResult]:
        polish = len(self.dataset.merged.samples.y) <= _MAX_POLISHED_SAMPLES
        options, results = self.options._replace(polish=polish, report=progress.report), []
        for position, subproblem_indices in jobs:
            results.append(self._solve_batch(position, subproblem_indices, options))
            progress.add_solved_problems(len(subproblem_indices))
        return results

    def _solve_batch(
        self, position: int, subproblem_indices: Array, options: SolverOptions
    ) -> _BatchResult:
        dataset, merged, initial = self.dataset, self.dataset.merged, self.initial
        indices, batch = dataset.build_batch(subproblem_indices)
        owners = np.arange(len(subproblem_indices)).repeat(batch.sizes)
        is_solved_again = self.keep_starts or self.calibration_seed is not None
        if is_solved_again and not batch.samples.features.is_linear:
            batch.samples.features.gram.retain_rows()

        def get_layout_rows(entries: Array | slice) -> Array:
            if dataset.subproblems is None or dataset.class_count == 2:
                return 0 * owners[entries]
            labels = merged.samples.y[indices[entries]]
            return dataset.subproblems.get_layout_rows(labels, subproblem_indices[owners[entries]])

        if initial.starts:
            start = initial.starts[position].scale_start(initial.factor, batch.sizes)
        else:
            weights, dual_coef = initial.weights, None
            if weights is not None and dataset.subproblems is not None:
                weights = weights[subproblem_indices]
            if initial.support is not None and initial.dual_coef is not None:
                by_sample = np.zeros((len(initial.dual_coef), len(dataset.sample_weight)))
                by_sample[:, initial.support] = initial.dual_coef
                by_merged = np.array([merged.sum_by_group(row) for row in by_sample])
                dual_coef = by_merged[get_layout_rows(slice(None)), indices]
            start = WarmStart(dual_coef, weights).scale(initial.factor)
        solutions = self.formulation.solve_batch(batch, options, start)

        log_odds = np.zeros((len(subproblem_indices), 2))
        if self.calibration_seed is not None:
            copy_counts = merged.sum_by_group(calibration.count_copies(dataset.sample_weight))
            held_out = calibration.assign_folds(
                merged.samples.y, copy_counts, self.calibration_seed
            )
            sample_weight = merged.sum_by_group(dataset.sample_weight)
            vectors = held_out[:, indices], sample_weight[indices], copy_counts[indices]
            log_odds = calibration.calibrate_log_odds(
                self.formulation, batch, solutions, options, *vectors
            )

        used = solutions.dual_coef.nonzero()[0] if self.keep_support else owners[:0]
        coef = solutions.dual_coef[used]
        unit_bounds = solutions.unit_bounds[owners[used], (coef < 0).astype(np.intp)]
        path_start = PathStart.from_solutions(solutions) if self.keep_starts else None
        rows, coef, origins = merged.expand_coefficients(indices[used], coef, unit_bounds)
        is_primal = self.formulation.is_primal
        fields = {name: getattr(solutions, name) for name in _COPIED_FIELDS}
        fields["objective"] = solutions.objective if is_primal else solutions.dual_objective
        fields["log_odds"] = log_odds
        terms = get_layout_rows(used[origins]), rows, coef
        return _BatchResult(fields, solutions.coef, terms, path_start)


def _assemble_model(
    dataset: Dataset, results: list[_BatchResult], constant_signs: Array
) -> TrainedModel:
    """Concatenate the batches, with a constant model for each subproblem that lacks a class."""
    vectors, _, terms, _ = results[0]
    if len(results) > 1:
        vectors = {
            name: np.concatenate([each.vectors[name] for each in results]) for name in vectors
        }
        terms = tuple(map(np.concatenate, zip(*(each.terms for each in results), strict=True)))
    y, (layout_rows, rows, values) = dataset.samples.y, terms
    columns = np.zeros(len(y), np.intp)
    columns[rows] = 1
    support = columns.nonzero()[0]
    if dataset.class_count:
        support = support[order_by_class(y[support], dataset.class_count)]
    columns[support] = np.arange(len(support))
    dual_coef = np.zeros((dataset.layout_row_count, len(support)))
    dual_coef[layout_rows, columns[rows]] = values

    coef = None
    if dataset.samples.features.is_linear:
        coef = stack_rows([result.coef for result in results])
    if len(vectors["status"]) < len(constant_signs):
        is_solved = np.isnan(constant_signs)
        vectors = _insert_constant_models(vectors, constant_signs, dataset.multi_class != "ovo")
        if coef is not None:
            coef = sp.eye_array(len(is_solved), format="csr")[:, is_solved] @ coef
    starts = [result.start for result in results if result.start is not None]
    return TrainedModel(support=support, dual_coef=dual_coef, coef=coef, starts=starts, **vectors)


def _insert_constant_models(
    vectors: dict[str, Array], constant_signs: Array, is_one_versus_rest: bool
) -> dict[str, Array]:
    """Extend the vectors of the solved subproblems to those whose sign is not NaN."""
    defaults: dict[str, Array | float] = {
        "intercept": ABSENT_CLASS_SCORE if is_one_versus_rest else constant_signs,
        "log_odds": constant_signs[:, None] * [0, _CERTAIN_LOG_ODDS],
        "separable": True,
    }
    result = {}
    for name, values in vectors.items():
        shape = len(constant_signs), *values.shape[1:]
        result[name] = np.full(shape, defaults.get(name, 0), values.dtype)
        result[name][np.isnan(constant_signs)] = values
    return result
