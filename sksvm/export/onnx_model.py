"""Build the ONNX model of an estimator: its predictions, decision values and probabilities."""

import json

import numpy as np
from numpy.typing import DTypeLike

from sksvm.aliases import Array
from sksvm.export.model import FittedModel
from sksvm.export.onnx_decision import add_decision_values
from sksvm.export.onnx_graph import GraphBuilder, Shape, Tensor
from sksvm.kernels.callable import CallableKernel
from sksvm.lazy import onnx
from sksvm.training.multiclass import MAX_LOG_ODDS, MIN_PAIR_PROBABILITY, list_subproblems

# The oldest version in which every reduction takes its axes as an input.
_OPSET = 18
_BATCH = "n_samples"


def convert_to_onnx(model: FittedModel, dtype: DTypeLike) -> onnx.ModelProto:
    """Return a model that computes in float64, with an input and outputs of type ``dtype``."""
    if dtype not in (np.float32, np.float64, float, "float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, but dtype={dtype!r}.")
    if isinstance(model.kernel, CallableKernel):
        raise ValueError(
            f"kernel={model.kernel.function!r} is a Python function, which ONNX cannot represent. "
            "Use a built-in kernel, or kernel='precomputed'."
        )
    graph = GraphBuilder()
    X = graph.add_input("X", dtype, [_BATCH, model.attributes["n_features_in_"]])
    values = add_decision_values(graph, model, graph.cast(X, float))
    if model.task == "regressor":
        graph.add_output("prediction", graph.take(values, 0), dtype, [_BATCH])
    else:
        _add_classification(graph, model, values, dtype)
    if model.log_odds is not None:
        probabilities = _add_probabilities(graph, model, values)
        graph.add_output("probabilities", probabilities, dtype, [_BATCH, model.class_count])
    result = onnx.helper.make_model_gen_version(
        graph.build_graph("svm"),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        producer_name="sksvm",
    )
    if (names := model.attributes.get("feature_names_in_")) is not None:
        onnx.helper.set_model_props(result, {"feature_names": json.dumps(names.tolist())})
    return result


def _add_classification(
    graph: GraphBuilder, model: FittedModel, values: Tensor, dtype: DTypeLike
) -> None:
    """Add the outputs of ``predict`` and ``decision_function``."""
    class_count = model.class_count
    shape: Shape = [_BATCH, len(model.intercept)]
    if class_count <= 2:
        values, shape = graph.take(values, 0), [_BATCH]
        # At exactly zero, liblinear predicts the first class and libsvm the second.
        comparison = "Greater" if model.kernel is None else "GreaterOrEqual"
        indices = graph.cast(graph.apply(comparison, values, 0.0), np.int64)
    else:
        scores = pair_values = values
        if model.has_class_pairs:
            if model.parameters["decision_function_shape"] == "ovr":
                values, shape = _add_class_scores(graph, values, class_count), [_BATCH, class_count]
            elif model.parameters["break_ties"]:
                raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
            scores = values
            if not model.parameters["break_ties"]:
                scores = _add_votes(graph, graph.apply("Greater", pair_values, 0.0), class_count)
        indices = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    labels = _convert_labels(model.attributes["classes_"]) if class_count else np.array([-1, 1])
    graph.add_output("prediction", graph.apply("Gather", labels, indices), labels.dtype, [_BATCH])
    graph.add_output("decision_values", values, dtype, shape)


def _convert_labels(classes: Array) -> Array:
    """Return class labels in a type that ONNX has. Its strings are NumPy's objects."""
    if classes.dtype.kind in "OUT" and all(isinstance(label, str) for label in classes):
        return classes.astype(object)
    if classes.dtype.kind not in "biuf":
        raise ValueError(f"ONNX labels are numbers or strings, but classes_={classes!r}.")
    return classes


def _add_pair_matrix(graph: GraphBuilder, pair_values: Tensor, class_count: int) -> Tensor:
    """Return each sample's antisymmetric matrix, with the value of pair (i, j) at [i, j]."""
    first, second = list_subproblems(class_count, "ovo")
    indices = np.zeros((class_count, class_count), int)
    indices[first, second] = indices[second, first] = np.arange(len(first))
    signs = np.tri(class_count).T - np.tri(class_count)
    return graph.apply("Mul", graph.take(pair_values, indices), signs)


def _add_class_sums(graph: GraphBuilder, pair_values: Tensor, class_count: int) -> Tensor:
    matrix = _add_pair_matrix(graph, pair_values, class_count)
    return graph.apply("ReduceSum", matrix, [2], keepdims=0)


def _add_votes(graph: GraphBuilder, first_wins: Tensor, class_count: int) -> Tensor:
    """Add `~sksvm.training.votes.count_votes`."""
    sums = _add_class_sums(graph, graph.cast(first_wins, float), class_count)
    return graph.apply("Add", sums, np.arange(class_count, dtype=float))


def _add_class_scores(graph: GraphBuilder, pair_values: Tensor, class_count: int) -> Tensor:
    """Add `~sksvm.training.multiclass.compute_class_scores`."""
    votes = _add_votes(graph, graph.apply("GreaterOrEqual", pair_values, 0.0), class_count)
    confidence = _add_class_sums(graph, pair_values, class_count)
    scale = graph.apply("Mul", graph.apply("Add", graph.apply("Abs", confidence), 1.0), 3.0)
    return graph.apply("Add", votes, graph.apply("Div", confidence, scale))


def _add_probabilities(graph: GraphBuilder, model: FittedModel, values: Tensor) -> Tensor:
    assert model.log_odds is not None
    slope, offset = model.log_odds
    if model.class_count == 2:
        slope, offset = slope * [-1, 1], offset * [-1, 1]
    exponent = graph.apply("Sub", -offset, graph.apply("Mul", values, slope))
    exponent = graph.apply("Clip", exponent, -MAX_LOG_ODDS, MAX_LOG_ODDS)
    # Unlike the Sigmoid operator, this keeps the relative accuracy of small probabilities.
    result = graph.apply("Reciprocal", graph.apply("Add", graph.apply("Exp", exponent), 1.0))
    if model.has_class_pairs:
        result = _add_coupling(graph, result, model.class_count)
    return graph.apply("Div", result, graph.apply("ReduceSum", result, [1]))


def _add_coupling(graph: GraphBuilder, pair_probabilities: Tensor, class_count: int) -> Tensor:
    """Add `~sksvm.training.multiclass.couple_probabilities`, without its normalization."""
    limits = MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY
    r = _add_pair_matrix(graph, graph.apply("Clip", pair_probabilities, *limits), class_count)
    r, identity = graph.apply("Add", r, np.tri(class_count, k=-1)), np.eye(class_count)
    products = graph.apply("Mul", r, graph.apply("Transpose", r, perm=[0, 2, 1]))
    diagonal = graph.apply("Mul", graph.apply("ReduceSumSquare", r, [1]), identity)
    matrix = graph.apply("Add", graph.apply("Sub", diagonal, products), 1.0)
    # ONNX has no linear solver. The matrix is positive definite, so Gauss-Jordan elimination
    # needs no pivoting. The right-hand side is the appended column of ones.
    system = graph.apply("Pad", matrix, [0, 0, 0, 0, 0, 1], 1.0)
    for index in range(class_count):
        row = graph.take(system, [index])
        row = graph.apply("Div", row, graph.take(row, [index], axis=2))
        column = graph.apply("Sub", graph.take(system, [index], axis=2), identity[:, [index]])
        system = graph.apply("Sub", system, graph.apply("Mul", column, row))
    return graph.apply("Max", graph.take(system, class_count, axis=2), 1e-300)
