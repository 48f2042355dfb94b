"""Random kernel workloads, so that figures do not come from the cases that were tuned on."""

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale

from tests.benchmarks.data import Data


def draw_log_uniform(random, low, high):
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def draw_data(
    random, sample_counts, class_counts=(2, 6), allows_regression=True, feature_counts=(10, 300)
):
    """Draw the size, density, task and noise of a data set. The count ranges are inclusive."""
    sample_count = round(draw_log_uniform(random, *sample_counts))
    feature_count = round(draw_log_uniform(random, *feature_counts))
    class_count = round(draw_log_uniform(random, *class_counts))
    is_regression = allows_regression and random.random() < 0.3
    X, y = make_classification(
        max(sample_count, 5 * class_count),
        feature_count,
        n_informative=min(feature_count, 16),
        n_redundant=0,
        n_classes=class_count,
        n_clusters_per_class=2 if class_count < 10 else 1,
        class_sep=random.uniform(0.8, 2.5),
        flip_y=random.choice([0.0, 0.01, 0.05]),
        random_state=random.integers(2**31),
    )
    X = scale(X)
    if is_regression:
        projections = X @ random.normal(size=(feature_count, 2)) / feature_count**0.5
        noise = random.uniform(0.05, 0.5) * random.normal(size=len(X))
        y = scale(np.sin(2 * projections[:, 0]) + projections[:, 1] + noise)
    density = random.choice([1.0, 1.0, 1.0, 0.1]) if feature_count > 50 else 1.0
    if density < 1:
        X = sp.csr_matrix(X * (np.abs(X) > np.quantile(np.abs(X), 1 - density)))
    task = "regression" if is_regression else f"{class_count} classes"
    return Data(f"{task}, density {density:g}", X, y)


def draw_parameters(random, data):
    """Draw C from 1 to 100, and gamma within a factor of three of ``"scale"``."""
    squared_norm = (data.X.power(2) if sp.issparse(data.X) else data.X**2).sum() / len(data.y)
    gamma = draw_log_uniform(random, 1 / 3, 3) / squared_norm
    return {"C": draw_log_uniform(random, 1, 100), "gamma": gamma}
