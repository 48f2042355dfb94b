"""Every constructor parameter, with its valid values and its documentation, stated once.

This is the only module that uses private scikit-learn API.
"""

import inspect
import textwrap
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import _check_method_params

from sksvm.aliases import Array
from sksvm.estimators.persistence import export_class


class Parameter(NamedTuple):
    """The valid values of a parameter, and its type and description in the docstring."""

    constraints: list[Any]
    type_name: str
    description: str


def describe_choice(options: str, description: str) -> Parameter:
    """Describe a parameter that is one of the space-separated ``options``."""
    names = options.split()
    return Parameter([StrOptions(set(names))], "{" + ", ".join(map(repr, names)) + "}", description)


def describe_number(
    low: float | None, high: float | None, closed: str, description: str
) -> Parameter:
    """Describe a real parameter. None stands for infinity, which a closed end includes."""
    return Parameter([Interval(Real, low, high, closed=closed)], "float", description)


def describe_flag(description: str) -> Parameter:
    """Describe a boolean parameter."""
    return Parameter(["boolean"], "bool", description)


def _describe_grid(description: str) -> Parameter:
    description += " Such a range is extended, up to three times, if the score rises at its edge."
    return Parameter(
        [Interval(Integral, 1, None, closed="left"), "array-like"], "int or array-like", description
    )


_NO_EFFECT = "Accepted so that code written for scikit-learn runs. It changes nothing."

PARAMETERS = {
    "C": describe_number(0, None, "neither", "Inverse regularization strength."),
    "Cs": _describe_grid(
        "The values of C to try, or how many to spread evenly on a log scale from 0.01 to 1000, "
        "times the standard deviation of y in regression."
    ),
    "break_ties": describe_flag(
        "Whether `predict` breaks tied votes by confidence. Otherwise the lowest class wins."
    ),
    "budget": Parameter(
        [None, Interval(Real, 0, None, closed="left")],
        "float",
        "The upper bound on the weighted sum of the slacks, in each two-class problem. If it "
        "is given, ``C`` and ``reduction`` are not used. Zero gives the maximal margin.",
    ),
    "cache_size": describe_number(
        0, None, "neither", "The size of the kernel cache, in megabytes."
    ),
    "class_weight": Parameter(
        [None, dict, StrOptions({"balanced"})],
        "dict or 'balanced'",
        "Multiplies the weight of each class's samples. ``'balanced'`` gives every class the "
        "same total, sample weights included.",
    ),
    "coef0": describe_number(
        None, None, "neither", "The constant of the polynomial and sigmoid kernels."
    ),
    "constraints": Parameter(
        [None, callable],
        "callable",
        "Called for each problem as ``constraints(coef, intercept, X, y)``, with cvxpy variables "
        "and that problem's samples. Returns a list of convex cvxpy constraints. For "
        "classifiers y is +1 or -1. It may also take ``feature_names``, ``sample_indices``, "
        "``index_labels``, ``positive_class`` and ``negative_class``: see :doc:`/constraints`.",
    ),
    "cv": Parameter(
        ["cv_object"],
        "int, splitter or iterable",
        "How to split the samples, as in ``GridSearchCV``.",
    ),
    "decision_function_shape": describe_choice(
        "ovr ovo",
        "Whether `decision_function` has a column for each class or for each pair. It "
        "matters only for one-versus-one models of three or more classes.",
    ),
    "degree": Parameter(
        [Interval(Integral, 0, None, closed="left")], "int", "The degree of the polynomial kernel."
    ),
    "dual": Parameter(["boolean", StrOptions({"auto"})], "'auto' or bool", _NO_EFFECT),
    "epsilon": describe_number(
        0, None, "left", "Half the width of the tube within which errors have zero loss."
    ),
    "epsilons": _describe_grid(
        "The values of epsilon to try if ``quantile`` is 0.5, or how many to spread evenly on a "
        "log scale over a factor of 10, centered on 0.1 times the standard deviation of y."
    ),
    "error_score": Parameter(
        [Real, StrOptions({"raise"})],
        "'raise' or float",
        "The score of a fold whose fit or scorer raises an exception, which is then reported as a "
        "warning. With ``'raise'`` the exception propagates.",
    ),
    "fit_intercept": describe_flag("Whether to fit an intercept, which is never penalized."),
    "gamma": Parameter(
        [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")],
        "{'scale', 'auto'} or float",
        "The scale of the RBF, polynomial and sigmoid kernels. ``'scale'`` is ``1 / (n_features * "
        "X.var())``, weighted by ``sample_weight``; ``'auto'`` is ``1 / n_features``.",
    ),
    "gammas": _describe_grid(
        "The values of gamma to try, which may include ``'scale'`` and ``'auto'``, or how many "
        "to spread evenly on a log scale from 0.1 to 10 times the ``'scale'`` of the training set."
    ),
    "if_inseparable": describe_choice(
        "warn raise",
        "What to do when no margin exists: warn and fit a soft margin with ``C = 1000 / v``, "
        "where v is the total variance of the samples in feature space, or raise "
        "`NotSeparableError`.",
    ),
    "intercept_scaling": describe_number(0, None, "neither", _NO_EFFECT),
    "kernel": Parameter(
        [StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}), callable],
        "{'linear', 'poly', 'rbf', 'sigmoid', 'precomputed'} or callable",
        "The kernel. A callable takes two sequences of samples and returns their kernel matrix.",
    ),
    "max_iter": Parameter(
        [Interval(Integral, -1, None, closed="left")],
        "int",
        "The maximum number of iterations for each problem, or -1 for no limit. An iteration "
        "solves at least one program with OSQP.",
    ),
    "multi_class": describe_choice(
        "ovo ovr",
        "Whether to train a model for each pair of classes and vote, or for each class against "
        "the rest and take the largest decision value.",
    ),
    "n_jobs": Parameter(
        [None, Integral],
        "int",
        "How many joblib workers share the independent problems or, on a Dask cluster, the "
        "samples of one large fit or prediction. None means one, unless "
        "``joblib.parallel_config`` says otherwise.",
    ),
    "nu": describe_number(
        0,
        1,
        "right",
        "An upper bound on the fraction of margin errors, and a lower bound on the "
        "fraction of support vectors.",
    ),
    "penalty": describe_choice("l2 l1", "The penalty on the weights. ``'l1'`` gives exact zeros."),
    "probability": Parameter(
        # "deprecated" is scikit-learn's default, and means False.
        ["boolean", Hidden(StrOptions({"deprecated"}))],
        "bool",
        "Whether to enable `predict_proba`, by Platt scaling on five folds.",
    ),
    "quantile": describe_number(
        0,
        1,
        "neither",
        "The quantile of y to estimate. Any value but 0.5 selects the pinball loss, which ignores "
        "``epsilon``: a positive residual costs ``2 * quantile * C``, and a negative one "
        "``2 * (1 - quantile) * C``.",
    ),
    "random_state": Parameter(
        ["random_state"],
        "int or RandomState",
        "Controls the folds of ``probability=True``, and nothing else. With None the folds are "
        "the same on every run.",
    ),
    "reduction": describe_choice(
        "sum mean", "With ``'mean'``, C is divided by the total weight of the samples."
    ),
    "refit": Parameter(
        ["boolean", str, callable],
        "bool, str or callable",
        "Whether to fit the best candidate on all the samples. With several metrics, the name of "
        "the one to maximize. A callable takes ``cv_results_`` and returns ``best_index_``.",
    ),
    "return_train_score": describe_flag("Whether ``cv_results_`` includes the training scores."),
    "scoring": Parameter(
        [None, str, callable, list, tuple, set, dict],
        "str, callable, list, tuple or dict",
        "The score to maximize, which `score` returns too, or several metrics as in "
        "``GridSearchCV``. The default is accuracy, R², or the negative pinball loss if "
        "``quantile`` is not 0.5.",
    ),
    "shrinking": describe_flag(
        "Whether to use the shrinking heuristic. It affects only the speed."
    ),
    "solver": Parameter(
        [str], "str", "The cvxpy solver. Conic constraints need another, such as ``'CLARABEL'``."
    ),
    "tol": describe_number(
        0, None, "neither", "The largest violation of the KKT conditions to accept."
    ),
    "verbose": Parameter(["verbose"], "bool", "Whether to show a progress bar."),
    "warm_start": describe_flag(
        "Whether a refit starts from the last solution. It reaches the same optimum."
    ),
}

#: Where one estimator differs from the table.
EXTENDED_C = describe_number(
    0,
    None,
    "right",
    "Inverse regularization strength. ``np.inf`` allows no slack.",
)
UNUSED_RANDOM_STATE = PARAMETERS["random_state"]._replace(description=_NO_EFFECT)

_CERTIFICATE = """\
objective_ : ndarray of shape (n_problems,)
    The value of the program that `to_cvxpy` returns, for each problem solved.
duality_gap_ : ndarray of shape (n_problems,)
    An upper bound on the distance from ``objective_`` to the optimum.
kkt_violation_ : ndarray of shape (n_problems,)
    The largest violation of the KKT conditions. It is within ``tol``, or `fit` warns.
n_iter_ : int or ndarray of shape (n_problems,)
    The iterations that it took to reach ``tol``.
n_features_in_ : int
    The number of features of X.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had them."""

_SUPPORT = """\
support_ : ndarray of shape (n_SV,)
    The indices of the support vectors in X, grouped by class.
support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
    Those samples of X. Empty for a precomputed kernel.
n_support_ : ndarray of shape (n_classes,) or (1,)
    How many support vectors each class has.
dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV) or (1, n_SV)
    Their signed coefficients, in scikit-learn's layout. One-versus-rest models have a
    row for each class.
coef_ : ndarray or sparse matrix of shape (n_problems, n_features)
    The weights, for the linear kernel only.
intercept_ : ndarray of shape (n_problems,)
    The constant of each decision function.
fit_status_ : int
    0 if every problem converged, and otherwise 1.
shape_fit_ : tuple
    The shape of the training data."""

_CLASSES = """\
classes_ : ndarray of shape (n_classes,)
    The labels, sorted.
class_weight_ : ndarray of shape (n_classes,)
    The weight of each class."""

_PLATT = """\
probA_, probB_ : ndarray of shape (n_problems,)
    The sigmoid of each problem, with libsvm's signs. Empty unless ``probability=True``."""

_GEOMETRY = """\
margin_ : float or ndarray of shape (n_problems,)
    The distance from the boundary to each margin, ``1 / ||w||``. NaN where a hard
    margin was asked for and none exists.
slack_ : ndarray of shape (n_samples,) or (n_samples, n_problems)
    For each training sample: 0 if it is outside the margin or not in the problem, up to 1
    if it is inside the margin, and above 1 if it is misclassified."""

_SEARCH = """\
C_ : float
    The best C.
gamma_ : float or str
    The best gamma. Those of a default grid are given at the scale of all the samples.
best_params_ : dict
    The best point of the grid; of several that tie, the first.
best_score_ : float
    Its mean score on the held-out folds. Not set if ``refit`` is a callable.
best_index_ : int
    Its index in ``cv_results_``.
best_estimator_ : estimator
    The model at that point, fitted on all the samples, unless ``refit=False``.
refit_time_ : float
    The duration of that fit, in seconds.
coef_ : ndarray or sparse matrix of shape (n_problems, n_features)
    Its weights, for the linear kernel only.
intercept_ : ndarray of shape (n_problems,)
    Its intercepts.
scorer_ : callable or dict
    The scorer, or the scorer of each metric.
multimetric_ : bool
    Whether there are several metrics.
cv_results_ : dict
    Scores, ranks and times, with the keys and order that ``GridSearchCV`` uses.
n_splits_ : int
    The number of folds.
n_iter_ : int
    The largest iteration count among the problems of the best estimator.
n_features_in_ : int
    The number of features of X.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had them."""

_SECTIONS = {
    "search": _SEARCH,
    "certificate": _CERTIFICATE,
    "support": _SUPPORT,
    "classes": _CLASSES,
    "platt": _PLATT,
    "geometry": _GEOMETRY,
}


def register_estimator[T: type](**overrides: Parameter) -> Callable[[T], T]:
    """Attach an estimator's parameter rules, and fill in the placeholders of its docstring."""

    def decorate(cls: Any) -> Any:
        table = PARAMETERS | overrides
        defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
        cls._parameter_constraints = {name: table[name].constraints for name in defaults}
        cls._parameter_defaults = defaults
        entries = (
            f"{name} : {table[name].type_name}, default={default!r}\n"
            + textwrap.indent(
                textwrap.fill(table[name].description, 84, break_on_hyphens=False), "    "
            )
            for name, default in defaults.items()
        )
        parts = {"parameters": "\n".join(entries), **_SECTIONS}
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "")
        for name, text in parts.items():
            cls.__doc__ = cls.__doc__.replace(f"<{name}>", text)
        export_class(cls)
        return cls

    return decorate


def validate_parameters(estimator: Any) -> None:
    """Raise a ``ValueError`` that names the first parameter that is out of range."""
    rules = estimator._parameter_constraints
    # Validating the defaults too would take a tenth of a small fit.
    defaults = estimator._parameter_defaults.items()
    values = {
        name: value
        for name, default in defaults
        if (value := getattr(estimator, name)) is not default
    }
    validate_parameter_constraints(rules, values, caller_name=type(estimator).__name__)


def accepts_sample_weight(scorer: Any) -> bool:
    """Whether a scorer takes ``sample_weight``, decided as ``GridSearchCV`` decides it."""
    if hasattr(scorer, "_accept_sample_weight"):
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def take_metadata(y: Array, metadata: dict[str, Any], rows: Array) -> dict[str, Any]:
    """Return metadata, with those values that have an entry for each sample indexed by ``rows``."""
    return _check_method_params(y, metadata, rows)
