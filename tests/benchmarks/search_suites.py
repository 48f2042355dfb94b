"""SVCCV and SVRCV against GridSearchCV, on five folds with two workers."""

from functools import partial

import numpy as np
import scipy.sparse as sp
import sklearn.svm
from sklearn.model_selection import GridSearchCV

import sksvm
from tests.benchmarks.data import Case

CS = np.logspace(-2, 3, 6)
_MAX_SAMPLES, _MAX_FEATURES = 8_000, 100


def generate_rbf_cases(libraries, datasets, options):
    for data in datasets:
        if sp.issparse(data.X) or data.X.shape[1] >= _MAX_FEATURES:
            continue
        name = "SVR" if data.is_regression else "SVC"
        gammas = np.array([0.1, 1, 10]) / data.X.shape[1]
        searches = {
            label: GridSearchCV(getattr(library, name)(), {"C": CS, "gamma": gammas}, n_jobs=2)
            for label, library in libraries.items()
        }
        searches["GridSearchCV"] = searches["sksvm"]
        axes = {"epsilons": [0.1]} if data.is_regression else {}
        searches["sksvm"] = getattr(sksvm, name + "CV")(CS, gammas, n_jobs=2, **axes)
        yield Case("tuning", data.head(_MAX_SAMPLES), searches)


def generate_text_cases(datasets, options):
    for data in datasets:
        if sp.issparse(data.X) and data.X.shape[1] > data.X.shape[0]:
            searches = {
                "sksvm": sksvm.SVCCV(CS, kernel="linear", multi_class="ovr", n_jobs=2),
                "liblinear": GridSearchCV(sklearn.svm.LinearSVC(), {"C": CS}, n_jobs=2),
            }
            yield Case("linear tuning", data.head(_MAX_SAMPLES), searches)


def create_search_suites(libraries):
    return {"tuning": partial(generate_rbf_cases, libraries), "linear_tuning": generate_text_cases}
