"""Linear models against liblinear and libsvm, and the generated data of those suites."""

import numpy as np
import scipy.sparse as sp
import sklearn.svm
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import sksvm
from tests.benchmarks.data import Case, Data

_SWEEP_SIZE = 200

CLASSIFIERS = {
    "squared hinge": ("LinearSVC", {}),
    "hinge": ("LinearSVC", {"loss": "hinge"}),
    "l1": ("LinearSVC", {"penalty": "l1"}),
    "crammer_singer": ("LinearSVC", {"multi_class": "crammer_singer"}),
    "linear kernel": ("SVC", {"kernel": "linear"}),
}
REGRESSORS = {
    "epsilon": ("LinearSVR", {}),
    "squared epsilon": ("LinearSVR", {"loss": "squared_epsilon_insensitive"}),
}


def make_documents(random, sample_count, feature_count, class_count, is_hashed):
    """Return unit-norm rows of Zipf-distributed words, of which a tenth depend on the class."""
    y = random.integers(class_count, size=sample_count)
    rows = np.repeat(np.arange(sample_count), random.integers(10, 150, sample_count))
    words = random.zipf(1.2, len(rows)) % 10**6
    topic_words = random.zipf(1.4, len(rows)) % 2_000 * class_count + y[rows] + 50
    words = np.where(random.random(len(rows)) < 0.1, topic_words, words)
    columns = words * (2654435761 if is_hashed else 1) % feature_count
    entries = np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))
    X = sp.csr_matrix(entries, (sample_count, feature_count))
    return normalize(X) if is_hashed else TfidfTransformer().fit_transform(X), y


def make_embeddings(random, sample_count, feature_count, class_count):
    """Return unit-norm Gaussian clusters with a common offset and a decaying spectrum."""
    y = random.integers(class_count, size=sample_count)
    X = 0.35 * random.normal(size=(class_count, feature_count))[y]
    X += random.normal(size=X.shape) + 0.7 * random.normal(size=feature_count)
    rotation = np.linalg.qr(random.normal(size=(feature_count, feature_count)))[0]
    return normalize(X / np.sqrt(np.arange(1, feature_count + 1)) @ rotation), y


def make_sweep_case(seed):
    """Return a model's name, its class name and parameters, and its data."""
    random = np.random.default_rng(seed)

    def choose(*values):
        return values[random.integers(len(values))]

    shape = choose(
        (200, 20), (1000, 3), (1000, 200), (300, 2000), (5000, 30), (3000, 500), (20000, 10)
    )
    design = choose("gaussian", "sparse", "one-hot", "low rank", "outlier", "unscaled", "text")
    model = choose(*CLASSIFIERS, *REGRESSORS)
    class_count = 3 if model == "crammer_singer" else choose(2, 2, 5, 12)
    noise, C = choose(0.0, 0.3, 2.0), choose(1e-3, 0.1, 1.0, 1.0, 100.0, 1e4)
    X = random.normal(size=shape)
    if design == "sparse":
        X = sp.csr_matrix(X * (random.random(shape) < max(0.02, 2 / shape[1])))
    elif design == "one-hot":
        levels = random.geometric(0.4, (shape[0], 1 + shape[1] // 5)).clip(1, 5) - 1
        X = np.eye(5)[levels].reshape(shape[0], -1)
    elif design == "low rank":
        X = X[:, : 1 + shape[1] // 10] @ random.normal(size=(1 + shape[1] // 10, shape[1]))
    elif design == "text":
        X = make_documents(random, shape[0], 100 * shape[1], class_count, False)[0]
    scores = X @ random.normal(size=(X.shape[1], class_count))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    scores += noise * random.normal(size=scores.shape)
    y = scores[:, 0] if model in REGRESSORS else scores.argmax(axis=1)
    if design == "outlier":
        X[7, 0] = choose(1e4, 9999999)
    elif design == "unscaled":
        X = (X + random.normal(size=shape[1])) * 10 ** random.uniform(-2, 4, shape[1])
    class_name, parameters = (CLASSIFIERS | REGRESSORS)[model]
    classes = "" if model in REGRESSORS else f", {class_count} classes"
    data = Data(f"seed {seed}, {design}{classes}, noise {noise}, C={C:g}", X, y)
    return model, class_name, parameters | {"C": C}, data


def _create_case(group, data, class_name, parameters):
    label, peer_parameters = (
        ("libsvm", {}) if "kernel" in parameters else ("liblinear", {"random_state": 0})
    )
    contenders = {
        "sksvm": getattr(sksvm, class_name)(**parameters),
        label: getattr(sklearn.svm, class_name)(**parameters, **peer_parameters),
    }
    return Case(group, data, contenders)


def _generate_liblinear_cases(data, prefix=""):
    for name, model in (REGRESSORS if data.is_regression else CLASSIFIERS).items():
        if name != "linear kernel" and (name != "crammer_singer" or len(np.unique(data.y)) > 2):
            yield _create_case(prefix + name, data, *model)


def _constrain_signs(coef, intercept, X, y):
    return [coef >= 0]


def generate_table_cases(datasets, options):
    for data in datasets:
        yield from _generate_liblinear_cases(data)
        class_name, parameters = (
            REGRESSORS["epsilon"] if data.is_regression else CLASSIFIERS["hinge"]
        )
        free, signed = (
            getattr(sksvm, class_name)(**parameters, constraints=each)
            for each in (None, _constrain_signs)
        )
        yield Case("signs", data, {"sksvm": signed, "unconstrained": free})


def generate_linear_kernel_cases(datasets, options):
    X, y = load_digits(return_X_y=True)
    wide = np.random.default_rng(options.seed).normal(size=(60, 10_000))
    for data in (*datasets, Data("unscaled digits", X, y), Data("wide", wide, np.arange(60) % 2)):
        class_name = "SVR" if data.is_regression else "SVC"
        yield _create_case("linear kernel", data.head(20_000), class_name, {"kernel": "linear"})


def generate_text_cases(datasets, options):
    random = np.random.default_rng(options.seed)
    for sample_count, class_count in ((5_000, 20), (20_000, 5)):
        for name, feature_count in (("tf-idf", 60_000), ("hashed", 2**20)):
            X, y = make_documents(
                random, sample_count, feature_count, class_count, name == "hashed"
            )
            yield from _generate_liblinear_cases(
                Data(f"{name}, {class_count} classes", X, y), "text, "
            )
            data = Data(name, X, y < class_count // 2)
            yield _create_case("two-class text", data, *CLASSIFIERS["squared hinge"])


def generate_embedding_cases(datasets, options):
    random = np.random.default_rng(options.seed)
    for shape in ((6_000, 128, 200), (5_000, 384, 20), (4_000, 768, 10), (2_000, 1_536, 10)):
        data = Data(f"{shape[2]} classes", *make_embeddings(random, *shape))
        yield from _generate_liblinear_cases(data, "embeddings, ")


def generate_sweep_cases(datasets, options):
    for seed in range(_SWEEP_SIZE * options.seed, _SWEEP_SIZE * (options.seed + 1)):
        name, class_name, parameters, data = make_sweep_case(seed)
        yield _create_case(f"sweep, {name}", data, class_name, parameters)


def generate_scaling_cases(datasets, options):
    random = np.random.default_rng(options.seed)
    X = random.normal(size=(1_000_000, 50))
    y = (X @ random.normal(size=50) + 3 * random.normal(size=len(X)) > 0).astype(int)
    for sample_count in (100_000, 1_000_000):
        for name in ("squared hinge", "hinge"):
            data = Data("50 features", X, y).head(sample_count)
            yield _create_case(f"at scale, {name}", data, *CLASSIFIERS[name])


LINEAR_SUITES = {
    "linear": generate_table_cases,
    "linear_kernel": generate_linear_kernel_cases,
    "text": generate_text_cases,
    "embeddings": generate_embedding_cases,
    "linear_sweep": generate_sweep_cases,
    "linear_scaling": generate_scaling_cases,
}
