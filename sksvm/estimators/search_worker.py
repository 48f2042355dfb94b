"""The jobs of a search. A path is the fits of one fold and one gamma, along increasing C."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from numbers import Real
from traceback import format_exc
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.callback import CallbackContext

from sksvm.aliases import Array, Samples
from sksvm.estimators.base import fit_candidates
from sksvm.estimators.kernel_machine import KernelMachine
from sksvm.estimators.parameters import take_metadata
from sksvm.estimators.search_grid import Candidate, RelativeValue, get_sort_key, resolve_candidates
from sksvm.estimators.search_results import Evaluation, Score
from sksvm.estimators.state import copy_with
from sksvm.exceptions import warn_caller
from sksvm.kernels.factory import create_kernel
from sksvm.kernels.gram import Gram, StoredGram
from sksvm.kernels.shared import IndexedSamples, compute_shared_gram, take_samples
from sksvm.lazy import sklearn_metrics
from sksvm.training.parallel import Progress

type Scorer = Callable[..., Score]


def score_accuracy(
    model: KernelMachine, X: Samples, y: Array, sample_weight: Array | None = None
) -> float:
    """Return the accuracy, without ``accuracy_score``'s validation, which outlasts a small fit."""
    return float(np.average(model.predict(X) == y, weights=sample_weight))


def score_r2(
    model: KernelMachine, X: Samples, y: Array, sample_weight: Array | None = None
) -> float:
    """Return R², and leave only the cases in which it is undefined to ``r2_score``."""
    predicted = model.predict(X)
    variance = np.average((y - np.average(y, weights=sample_weight)) ** 2, weights=sample_weight)
    error = np.average((y - predicted) ** 2, weights=sample_weight)
    if len(y) > 1 and variance > 0 and math.isfinite(error):
        return float(1 - error / variance)
    return sklearn_metrics.r2_score(y, predicted, sample_weight=sample_weight)


class Path(NamedTuple):
    """The candidates of one gamma on one split, each with the context of its callbacks."""

    train: Array
    test: Array
    candidates: list[Candidate]
    contexts: list[CallbackContext]


class _Subset(NamedTuple):
    X: Samples
    y: Array
    score_metadata: dict[str, Any]
    indexed: IndexedSamples | None


@dataclass(frozen=True)
class SearchWorker:
    """Fits and scores candidates, in this process or another."""

    #: The estimator that callbacks are called with.
    search: BaseEstimator
    template: KernelMachine
    X: Samples
    y: Array
    sample_weight: Array
    scorer: Scorer
    score_metadata: dict[str, Any]
    #: The metadata of the callbacks' two hooks.
    begin_metadata: dict[str, Any]
    end_metadata: dict[str, Any]

    @property
    def has_named_metrics(self) -> bool:
        """Whether every scorer is one of scikit-learn's, selected by its name."""
        scoring = self.search.scoring
        metrics = scoring.values() if isinstance(scoring, dict) else [scoring]
        return not any(map(callable, metrics))

    def __call__(
        self, jobs: Sequence[Sequence[Path]], progress: Progress
    ) -> list[list[list[Evaluation]]]:
        """Return the evaluations of each path of each job."""
        return [
            [
                evaluations
                for _, paths in groupby(job, self._identify_kernel)
                for evaluations in self._evaluate_paths(list(paths), progress)
            ]
            for job in jobs
        ]

    def _identify_kernel(self, path: Path) -> object:
        """Return a key that is equal for paths with the same kernel function."""
        gamma = path.candidates[0].gamma
        # These values of gamma depend on the training samples of the fold.
        is_relative = isinstance(gamma, RelativeValue) or gamma == "scale"
        return id(path) if is_relative and isinstance(self.template.kernel, str) else gamma

    def _evaluate_paths(self, paths: list[Path], progress: Progress) -> list[list[Evaluation]]:
        """Evaluate the paths of one kernel function, on one matrix of its values."""
        shared, results = self._try_compute_matrix(paths), []
        for path in paths:
            results.append(self._evaluate_path(path, shared, progress))
            progress.add_solved_problems(1)
        return results

    def _try_compute_matrix(self, paths: list[Path]) -> StoredGram | None:
        """Return the kernel matrix of the samples of some paths, if it is needed and fits."""
        if (kernel := self.template.kernel) not in ("linear", "precomputed"):
            # Without the matrix, a sample that the kernel rejects fails only the fits and scores
            # that it is in. A user's function may reject one with any exception.
            with suppress(Exception if callable(kernel) else ValueError):
                return self._compute_matrix(paths)
        return None

    def _compute_matrix(self, paths: list[Path]) -> StoredGram | None:
        template, train = self.template, paths[0].train
        kernel = create_kernel(template.kernel, template.degree, template.coef0)
        if kernel.requires_matrix:
            X = kernel.prepare_training_data(kernel.take_fold(self.X, train, train))
            weight = self.sample_weight[train]
            (parameters,) = resolve_candidates(paths[0].candidates[:1], X, self.y[train], weight)
            kernel = kernel.resolve_gamma(parameters["gamma"], X, weight)
        labels, has_pairs = self.y, False
        if is_classifier(template):
            classes, labels = np.unique(self.y, return_inverse=True)
            has_pairs = len(classes) > 2 and template.multi_class == "ovo"
        is_training, is_held_out = np.zeros((2, len(self.y)), bool)
        for path in paths:
            is_training[path.train] = is_held_out[path.test] = True
        settings = has_pairs, template.cache_size * 2**20
        return compute_shared_gram(kernel, self.X, labels, is_training, is_held_out, *settings)

    def _take_subset(self, rows: Array, train: Array, shared: StoredGram | None) -> _Subset:
        X, indexed = create_kernel(self.template.kernel).take_fold(self.X, rows, train), None
        # A user's scorer may modify X in place before it predicts.
        if shared is not None and self.has_named_metrics:
            indices = np.arange(len(self.y))
            indexed = IndexedSamples(X, shared, indices[rows], indices[train])
        return _Subset(X, self.y[rows], take_metadata(self.y, self.score_metadata, rows), indexed)

    def _evaluate_path(
        self, path: Path, shared: StoredGram | None, progress: Progress
    ) -> list[Evaluation]:
        train = self._take_subset(path.train, path.train, shared)
        subsets = {"test": self._take_subset(path.test, path.train, shared)}
        if self.search.return_train_score:
            subsets["train"] = train
        hook_arguments = {"estimator": self.search, "X": train.X, "y": train.y}
        begin_metadata = take_metadata(self.y, self.begin_metadata, path.train)
        end_metadata = take_metadata(self.y, self.end_metadata, path.train)
        # The solver's state is reused best in increasing order of C.
        order = np.argsort([get_sort_key(each.C) for each in path.candidates])
        gram = None if shared is None else take_samples(shared, path.train)
        models = self._fit_path(train, path.train, [path.candidates[i] for i in order], gram)
        results = {}
        for index in order.tolist():
            context = path.contexts[index]
            context.call_on_fit_task_begin(**hook_arguments, metadata=begin_metadata)
            start_time = time.perf_counter()
            model = next(models)
            fit_time, attributes = time.perf_counter() - start_time, None
            if isinstance(model, str):
                error_scores = dict.fromkeys(subsets, self.search.error_score)
                results[index] = Evaluation(error_scores, fit_time, 0.0, model)
            else:
                scores = {
                    name: self._compute_score(model, subset) for name, subset in subsets.items()
                }
                score_time = time.perf_counter() - start_time - fit_time
                results[index] = Evaluation(scores, fit_time, score_time)
                attributes = {"best_estimator_": model}
                progress.report(model.kkt_violation_.max())
            context.call_on_fit_task_end(
                **hook_arguments, metadata=end_metadata, reconstruction_attributes=attributes
            )
        return [results[index] for index in range(len(order))]

    def _fit_path(
        self, train: _Subset, rows: Array, candidates: list[Candidate], gram: Gram | None
    ) -> Iterator[KernelMachine | str]:
        """Yield the model of each candidate, or the traceback if its fit fails."""
        data, remaining = (train.X, train.y, self.sample_weight[rows]), list(candidates)
        while remaining:
            try:
                parameters = resolve_candidates(remaining, *data)
                estimator = copy_with(self.template, gamma=parameters[0]["gamma"])
                for model in fit_candidates(estimator, *data, parameters, gram):
                    del remaining[0]
                    yield model
            except Exception:
                if self.search.error_score == "raise":
                    raise
                del remaining[0]
                yield format_exc()

    def _compute_score(self, model: KernelMachine, subset: _Subset) -> Score:
        if subset.indexed is not None:
            model = copy_with(model, _indexed_samples=subset.indexed)
        try:
            score = self.scorer(model, subset.X, subset.y, **subset.score_metadata)
        except Exception:
            if self.search.error_score == "raise":
                raise
            return self._validate_score(format_exc())
        if isinstance(score, dict):
            return {name: self._validate_score(value) for name, value in score.items()}
        return self._validate_score(score)

    def _validate_score(self, score: Any) -> float:
        """Return a score as a float. A multi-metric scorer reports a failure by its traceback."""
        if isinstance(score, str) and score.startswith("Traceback"):
            warn_caller(
                f"Scoring failed, so the score is error_score={self.search.error_score}.\n{score}"
            )
            return self.search.error_score
        if not isinstance(score, Real) and getattr(score, "size", None) != 1:
            raise ValueError(f"scoring must return a number, got {score!r}.")
        return float(np.asarray(score).item())
