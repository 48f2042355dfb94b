"""The base class of the searches, which follows the interface of ``GridSearchCV``."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sksvm.aliases import Array, Matrix, Samples
from sksvm.estimators import search_results
from sksvm.estimators.base import has_probability
from sksvm.estimators.dispatching import dispatch_to_backend
from sksvm.estimators.parameters import accepts_sample_weight, validate_parameters
from sksvm.estimators.persistence import VersionedEstimator
from sksvm.estimators.search_grid import (
    MAX_EXTENSION_COUNT,
    Candidate,
    Grid,
    RelativeValue,
    Value,
    create_axis,
    get_sort_key,
    resolve_candidates,
)
from sksvm.estimators.search_results import Evaluation, EvaluationTable, Refit
from sksvm.estimators.search_worker import Path, Scorer, SearchWorker, score_accuracy, score_r2
from sksvm.estimators.state import commit_state, copy_with, create_working_copy
from sksvm.estimators.svc import SVC
from sksvm.estimators.svr import SVR
from sksvm.estimators.validation import validate_features, validate_targets
from sksvm.exceptions import warn_caller
from sksvm.kernels.factory import KernelParameter, create_kernel
from sksvm.kernels.storage import count_rows
from sksvm.lazy import sklearn_metrics, sklearn_model_selection
from sksvm.threads import limit_blas_threads
from sksvm.training.parallel import run_jobs, show_progress
from sksvm.workers import count_workers

type CrossValidation = (
    int | sklearn_model_selection.BaseCrossValidator | Iterable[tuple[Array, Array]] | None
)
type Scoring = str | Scorer | Sequence[str] | Mapping[str, str | Scorer] | None
type Metadata = dict[str, Any]

# Whether a fit sets these depends on ``refit`` and ``scoring``.
_OPTIONAL_ATTRIBUTES = (
    *("best_index_", "best_params_", "best_score_", "C_", "gamma_", "epsilon_"),
    *("best_estimator_", "refit_time_", "n_iter_"),
)


def check_refitted(search: BaseEstimator) -> bool:
    """Raise the ``AttributeError`` that ``available_if`` needs if ``refit=False``."""
    if not search.refit:
        raise AttributeError(
            f"This {type(search).__name__} has refit=False, so it has no best_estimator_."
        )
    return True


class BaseSearch(CallbackSupportMixin, VersionedEstimator):
    """A grid search that fits each fold along increasing C, with warm starts."""

    # With metadata routing, groups reach the splitter as they do in GridSearchCV.
    __metadata_request__fit: ClassVar = {"groups": True}

    _estimator_class: type[SVC | SVR]
    Cs: int | Sequence[float]
    gammas: int | Sequence[float | str]
    cv: CrossValidation
    scoring: Scoring
    n_jobs: int | None
    refit: Refit
    error_score: float | str
    kernel: KernelParameter
    tol: float
    verbose: bool | int

    def _create_template(self) -> SVC | SVR:
        """Return the estimator being tuned, with the parameters that it shares with the search."""
        shared = self._estimator_class().get_params().keys() & self.get_params().keys()
        settings = {name: getattr(self, name) for name in shared - {"n_jobs", "verbose"}}
        return self._estimator_class(**settings)

    def _get_scoring(self) -> Scoring:
        return self.scoring

    def _create_scorer(self) -> Scorer:
        raises = self.error_score == "raise"
        return sklearn_metrics.check_scoring(
            self._create_template(), self._get_scoring(), raise_exc=raises
        )

    def _create_named_scorers(self) -> dict[str, Scorer]:
        """Return the scorer of each metric, or none unless ``scoring`` is a collection."""
        scoring = self.scoring if isinstance(self.scoring, list | tuple | set | dict) else {}
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {
            name: sklearn_metrics.check_scoring(self._create_template(), each)
            for name, each in named.items()
        }

    def _build_axes(self) -> dict[str, list[Value]]:
        has_gamma = isinstance(self.gammas, Iterable) or self.kernel in ("rbf", "poly", "sigmoid")
        gammas = create_axis(self.gammas if has_gamma else ["scale"], -1, 1, center=0)
        return {"C": create_axis(self.Cs, -2, 3, center=0), "gamma": gammas}

    @with_callbacks
    @dispatch_to_backend
    def fit(
        self,
        X: Samples,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score every point of the grid on every fold, then fit the best on all the samples.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training samples, or their kernel matrix if ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            The labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights the samples in fitting and, if the scorer takes weights, in scoring.
        groups : array-like of shape (n_samples,), default=None
            For splitters that keep groups together.
        **params : dict
            With ``enable_metadata_routing=True``, metadata for the scorers, the splitter and
            the callbacks that request it.

        Returns
        -------
        self : object
            The fitted search.
        """
        context = self._init_callback_context(max_subtasks=1 + bool(self.refit))
        fitted = create_working_copy(self)
        for name in _OPTIONAL_ATTRIBUTES:
            fitted.__dict__.pop(name, None)
        with limit_blas_threads():
            worker, split_metadata = fitted._create_worker(X, y, sample_weight, groups, params)
            data = {"X": X, "y": y}
            context.call_on_fit_task_begin(estimator=self, **data, metadata=worker.begin_metadata)
            fitted._run_search(worker, split_metadata, context)
            if self.refit:
                task = context.subcontext("refit-with-best-params")
                task.call_on_fit_task_begin(estimator=self, **data, metadata=worker.begin_metadata)
                fitted._refit_best(X, y, sample_weight)
                task.call_on_fit_task_end(estimator=fitted, **data, metadata=worker.end_metadata)
        commit_state(self, fitted)
        context.call_on_fit_task_end(estimator=self, **data, metadata=worker.end_metadata)
        return self

    def _create_worker(
        self,
        X: Samples,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        params: Metadata,
    ) -> tuple[SearchWorker, Metadata]:
        """Validate the data, and return the worker and the metadata of the splitter."""
        template, kernel = self._create_template(), create_kernel(self.kernel)
        X = validate_features(self, kernel, X, reset=True)
        kernel.prepare_training_data(X)
        targets = validate_targets(template, y, sample_weight, count_rows(X))
        y, weight = targets.y, targets.sample_weight
        if is_classifier(self):
            self.classes_, y = targets.classes, targets.classes[y]
            probability = has_probability(template) and self.scoring is not None
            template = copy_with(template, n_jobs=1, probability=probability)
        scorer, grouping = self._create_scorer(), {} if groups is None else {"groups": groups}
        if is_classifier(self) and self.scoring in (None, "accuracy"):
            scorer = score_accuracy
        elif not is_classifier(self) and self._get_scoring() in (None, "r2"):
            scorer = score_r2
        search_results.check_refit(self.refit, list(self._create_named_scorers()))
        weighting = {} if sample_weight is None else {"sample_weight": weight}
        if _check_routing(params):
            routed = process_routing(self, "fit", **weighting, **grouping, **params)
            grouping, hooks = routed["splitter"]["split"], routed["callback"]
            begin, end = hooks["on_fit_task_begin"], hooks["on_fit_task_end"]
            metadata = routed["scorer"]["score"], begin, end
        else:
            metadata = self._filter_score_weights(weighting), weighting, weighting
        # An iterator of splits cannot be sent to a worker process.
        search = copy_with(self, cv=None) if isinstance(self.cv, Iterator) else copy_with(self)
        return SearchWorker(search, template, X, y, weight, scorer, *metadata), grouping

    def _filter_score_weights(self, weighting: Metadata) -> Metadata:
        """Return the weights if any scorer takes them, and warn about each that does not."""
        if not weighting:
            return {}
        scorers = self._create_named_scorers().values() or [self._create_scorer()]
        unweighted = [scorer for scorer in scorers if not accepts_sample_weight(scorer)]
        for scorer in unweighted:
            warn_caller(f"scoring={scorer!r} takes no sample_weight, so its scores are unweighted.")
        return weighting if len(unweighted) < len(scorers) else {}

    def _build_grid(self) -> Grid:
        axes, template = self._build_axes(), self._create_template()
        for name, values in axes.items():
            if not values:
                raise ValueError(f"The grid needs a value of {name!r}, but {name}s is empty.")
            for value in values:
                if not isinstance(value, RelativeValue):
                    validate_parameters(copy_with(template, **{name: value}))
        return Grid(axes)

    def _run_search(
        self, worker: SearchWorker, split_metadata: Metadata, parent: CallbackContext
    ) -> None:
        """Evaluate the grid, extend it while the score rises at an edge, and store the results."""
        grid, splitter = (
            self._build_grid(),
            sklearn_model_selection.check_cv(self.cv, worker.y, classifier=is_classifier(self)),
        )
        splits = list(splitter.split(worker.X, worker.y, **split_metadata))
        if not splits:
            raise ValueError(f"cv={self.cv!r} gave no splits. An iterator can be used only once.")
        is_fixed = not any(isinstance(value, RelativeValue) for value in grid.list_candidates()[0])
        task_count = len(grid.list_candidates()) * len(splits) if is_fixed else None
        context = parent.subcontext("search", max_subtasks=task_count)
        arguments = {"estimator": worker.search, "X": worker.X, "y": worker.y}
        context.call_on_fit_task_begin(**arguments, metadata=worker.begin_metadata)
        rows: dict[Candidate, list[Evaluation]] = {}
        for _ in range(1 + MAX_EXTENSION_COUNT):
            candidates = grid.list_candidates()
            if not (pending := [each for each in dict.fromkeys(candidates) if each not in rows]):
                break
            rows |= self._evaluate_candidates(worker, pending, splits, context)
            table = [rows[candidate] for candidate in candidates]
            metrics = search_results.list_metrics(table)
            search_results.check_refit(self.refit, metrics)
            if metric := search_results.get_selection_metric(self.refit, metrics):
                grid = grid.extend_axes(
                    search_results.collect_scores(table, "test", metric).mean(1)
                )
        context.call_on_fit_task_end(**arguments, metadata=worker.end_metadata)
        search_results.check_fit_errors(table, self.error_score)
        self.n_splits_, self.multimetric_ = len(splits), bool(metrics)
        parameters = resolve_candidates(candidates, worker.X, worker.y, worker.sample_weight)
        self._store_results(parameters, table, metric)

    def _evaluate_candidates(
        self,
        worker: SearchWorker,
        candidates: list[Candidate],
        splits: list[tuple[Array, Array]],
        context: CallbackContext,
    ) -> dict[Candidate, list[Evaluation]]:
        """Return the evaluation of each candidate on each split."""
        by_gamma, rows = defaultdict(list), defaultdict(list)
        for candidate in candidates:
            by_gamma[candidate.gamma].append(candidate)
        # Each worker gets a partition of the folds of each gamma, which read one kernel matrix.
        # Larger gammas usually take longer, so the shorter jobs come last and balance the load.
        partition_count = min(count_workers(self.n_jobs), len(splits))
        partitions = np.array_split(np.arange(len(splits)), partition_count)
        jobs = [
            [_create_path(splits[index], by_gamma[gamma], context) for index in partition]
            for gamma in sorted(by_gamma, key=get_sort_key, reverse=True)
            for partition in partitions
        ]
        with show_progress(bool(self.verbose), sum(map(len, jobs)), "path", self.tol) as progress:
            results = run_jobs(worker, jobs, self.n_jobs, progress, is_dynamic=True)
        for path, evaluations in zip(chain(*jobs), chain(*results), strict=True):
            for candidate, evaluation in zip(path.candidates, evaluations, strict=True):
                rows[candidate].append(evaluation)
        return rows

    def _store_results(
        self, parameters: list[dict[str, Any]], table: EvaluationTable, metric: str | None
    ) -> None:
        self.cv_results_ = search_results.format_results(parameters, table)
        index = search_results.select_best_index(self.cv_results_, self.refit, metric)
        if index is None:
            return
        self.best_index_, self.best_params_ = index, parameters[index]
        if not callable(self.refit):
            self.best_score_ = float(self.cv_results_[f"mean_test_{metric}"][index])
        for name, value in self.best_params_.items():
            setattr(self, f"{name}_", value)

    def _refit_best(self, X: Samples, y: ArrayLike | None, sample_weight: ArrayLike | None) -> None:
        best = self._create_template().set_params(**self.best_params_)
        start_time = time.perf_counter()
        self.best_estimator_ = best.fit(X, y, sample_weight)
        self.refit_time_ = time.perf_counter() - start_time
        self.n_iter_ = int(np.max(best.n_iter_))

    def _get_best_estimator(self) -> SVC | SVR:
        check_refitted(self)
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @property
    def scorer_(self) -> Scorer | dict[str, Scorer]:
        """The scorer, or the scorer of each metric."""
        check_is_fitted(self)
        return self._create_named_scorers() or self._create_scorer()

    @property
    def coef_(self) -> Matrix:
        """The weights of the best estimator, for the linear kernel only."""
        return self._get_best_estimator().coef_

    @property
    def intercept_(self) -> Array:
        """The intercepts of the best estimator."""
        return self._get_best_estimator().intercept_

    @available_if(check_refitted)
    def predict(self, X: Samples) -> Array:
        """Predict with the best estimator.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels or targets.
        """
        return self._get_best_estimator().predict(X)

    def score(
        self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> float:
        """Return the score of the best estimator, as ``scoring`` and ``refit`` define it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Samples, or their kernel against the training samples if ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            The true labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Sample weights.
        **params : dict
            With ``enable_metadata_routing=True``, metadata that the scorer requests.

        Returns
        -------
        float
            The score. Larger is better.
        """
        estimator = self._get_best_estimator()
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        if _check_routing(params):
            metadata = process_routing(self, "score", **metadata, **params)["scorer"]["score"]
        else:
            metadata = self._filter_score_weights(metadata)
        score = sklearn_metrics.check_scoring(estimator, self._get_scoring())(
            estimator, X, y, **metadata
        )
        if not isinstance(score, dict):
            return score
        if not isinstance(self.refit, str):
            raise ValueError(f"score needs refit to be one of {list(score)}, not {self.refit!r}.")
        return score[self.refit]

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata to the search, its scorers, splitter and callbacks."""
        to_scorer = MethodMapping().add(caller="fit", callee="score")
        to_scorer.add(caller="score", callee="score")
        router = super().get_metadata_routing()
        router.add(scorer=self._create_scorer(), method_mapping=to_scorer)
        to_splitter = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=self.cv, method_mapping=to_splitter)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._estimator_class(kernel=self.kernel).__sklearn_tags__().input_tags
        return tags


def _create_path(
    split: tuple[Array, Array], candidates: list[Candidate], parent: CallbackContext
) -> Path:
    contexts = [parent.subcontext("candidate-split-evaluation") for _ in candidates]
    return Path(*split, candidates, contexts)


def _check_routing(params: Metadata) -> bool:
    """Return whether metadata routing is enabled, and reject ``params`` if it is not."""
    is_enabled = get_config()["enable_metadata_routing"]
    if params and not is_enabled:
        raise ValueError(f"Passing {sorted(params)} needs enable_metadata_routing=True.")
    return is_enabled
