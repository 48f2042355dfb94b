"""What is compared with what. Each suite turns the data sets into cases."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import sklearn.svm
from sklearn.metrics.pairwise import rbf_kernel

import sksvm
from tests.benchmarks import data as sets
from tests.benchmarks import sweep
from tests.benchmarks.data import Case
from tests.benchmarks.linear_suites import LINEAR_SUITES
from tests.benchmarks.search_suites import create_search_suites

KERNEL_LIBRARIES = {"sksvm": sksvm, "libsvm": sklearn.svm}
if find_spec("sklearnex"):
    KERNEL_LIBRARIES["intelex"] = import_module("sklearnex.svm")


def _get_model_name(data):
    return "SVR" if data.is_regression else "SVC"


def _create_contenders(name, **parameters):
    return {
        label: getattr(library, name)(**parameters)
        for label, library in KERNEL_LIBRARIES.items()
        if hasattr(library, name)
    }


def generate_kernel_cases(datasets, options):
    for data in datasets:
        if len(data.y) < 2_000:
            yield Case("small, public", data, _create_contenders(_get_model_name(data)))
            continue
        yield Case(
            "rbf C=1", data, _create_contenders(_get_model_name(data)), ("predict", "one_row")
        )
        yield Case("rbf C=100", data, _create_contenders(_get_model_name(data), C=100))


def generate_sweep(datasets, options):
    """Yield ``options.cases`` random cases of each kind of kernel workload."""
    for index in range(options.cases):
        for position, (group, create_case) in enumerate(_SWEEP_GROUPS.items()):
            yield create_case(group, np.random.default_rng([options.seed, index, position]))


def _create_rbf_case(sample_counts, operations, group, random, **options):
    data = sweep.draw_data(random, sample_counts, **options)
    parameters = sweep.draw_parameters(random, data)
    return Case(group, data, _create_contenders(_get_model_name(data), **parameters), operations)


def _create_precomputed_case(group, random):
    data = sweep.draw_data(random, (60, 5_000))
    parameters = sweep.draw_parameters(random, data)
    data = replace(data, X=rbf_kernel(data.X, gamma=parameters.pop("gamma")))
    return Case(
        group, data, _create_contenders(_get_model_name(data), kernel="precomputed", **parameters)
    )


def _create_multiclass_case(probability, group, random):
    data = sweep.draw_data(random, (500, 5_000), (10, 200), allows_regression=False)
    contenders = _create_contenders(
        "SVC", probability=probability, **sweep.draw_parameters(random, data)
    )
    return Case(group, data, contenders, () if probability else ("predict", "one_row"))


def _create_other_kernel_case(group, random):
    data = sweep.draw_data(random, _MEDIUM_SAMPLE_COUNTS)
    name = str(random.choice(["poly", "sigmoid"]))
    parameters = sweep.draw_parameters(random, data) | {"coef0": float(name == "poly")}
    data = replace(data, name=f"{data.name}, {name}")
    return Case(group, data, _create_contenders(_get_model_name(data), kernel=name, **parameters))


def _create_nu_case(group, random):
    data = sweep.draw_data(random, _MEDIUM_SAMPLE_COUNTS)
    name = "OneClassSVM" if random.random() < 1 / 3 else "Nu" + _get_model_name(data)
    parameters = {
        "nu": random.uniform(0.2, 0.7),
        "gamma": sweep.draw_parameters(random, data)["gamma"],
    }
    return Case(
        group, replace(data, name=f"{data.name}, {name}"), _create_contenders(name, **parameters)
    )


def _create_extension_case(option, group, random):
    """Compare an option that no peer has with the peers' fit without it."""
    data = sweep.draw_data(random, _MEDIUM_SAMPLE_COUNTS)
    while "quantile" in option and not data.is_regression:
        data = sweep.draw_data(random, _MEDIUM_SAMPLE_COUNTS)
    parameters = sweep.draw_parameters(random, data) | (
        {"epsilon": 0} if "quantile" in option else {}
    )
    contenders = _create_contenders(_get_model_name(data), **parameters)
    contenders["sksvm"].set_params(**option)
    return Case(group, data, contenders)


_MEDIUM_SAMPLE_COUNTS = 1_000, 4_000
_SWEEP_GROUPS = {
    "large": partial(_create_rbf_case, (2_000, 10_000), ("predict", "one_row")),
    "small": partial(_create_rbf_case, (150, 1_000), ()),
    "precomputed": _create_precomputed_case,
    "many classes": partial(_create_multiclass_case, False),
    "probability": partial(_create_multiclass_case, True),
    "poly, sigmoid": _create_other_kernel_case,
    "nu models": _create_nu_case,
    "quantile": partial(_create_extension_case, {"quantile": 0.9}),
    "no intercept": partial(_create_extension_case, {"fit_intercept": False}),
    "wide": partial(_create_rbf_case, (50, 500), (), feature_counts=(1_000, 20_000)),
}


def generate_scaling_cases(datasets, options):
    many = sets.make_classes("20 features", 100_000, 20)
    for data in (many.head(10_000), many):
        yield Case("rbf at scale", data, _create_contenders("SVC"))


SUITES = {
    "kernel": generate_kernel_cases,
    "sweep": generate_sweep,
    "scaling": generate_scaling_cases,
}
SUITES |= LINEAR_SUITES | create_search_suites(KERNEL_LIBRARIES)
