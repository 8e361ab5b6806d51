"""Fitted binary classifiers as ONNX graphs: (1, inputs) floats in, (1, 2) probabilities out."""

import os
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper
from sklearn import ensemble, linear_model, neural_network, pipeline, preprocessing, tree

from stream_cpps.errors import UserError

# Old enough for the runtime inside MetaTrader.
ML_DOMAIN, OPSETS, IR_VERSION = "ai.onnx.ml", {"": 15, "ai.onnx.ml": 2}, 8
ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}

Operator = tuple[str, dict[str, Any]]  # the type and attributes of a node with one input


def convert_to_onnx(model: Any, input_count: int) -> bytes:
    if type(model).__module__.startswith("catboost"):
        with TemporaryDirectory() as directory:
            model.save_model(path := os.path.join(directory, "model.onnx"), format="onnx")
            # Its last node zips the probabilities into maps, but MQL5 requires tensors.
            [node] = [node for node in onnx.load(path).graph.node if node.op_type != "ZipMap"]
        node.input[0], node.output[1], nodes = "X", "probabilities", [node]
    else:
        operators = [*_convert_model(model), _convert_linear([[-1.0], [1.0]], [1.0, 0.0])]
        names = ["X", *(f"tensor_{index}" for index in range(1, len(operators))), "probabilities"]
        nodes = [
            helper.make_node(op_type, [names[index]], [names[index + 1]], **attributes)
            for index, (op_type, attributes) in enumerate(operators)
        ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, width))]
        for name, width in (("X", input_count), ("probabilities", 2))
    )
    graph = helper.make_graph(nodes, type(model).__name__, inputs, outputs)
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    return bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()
    )


def _convert_model(model: Any) -> Iterator[Operator]:
    """Yield the chain of operators that computes the probability of class 1."""
    match model:
        case pipeline.Pipeline():
            for _, step in model.steps:
                yield from _convert_model(step)
        case preprocessing.StandardScaler(with_mean=True, with_std=True):
            attributes = {"offset": model.mean_.tolist(), "scale": (1 / model.scale_).tolist()}
            yield "Scaler", {"domain": ML_DOMAIN, **attributes}
        case linear_model.LogisticRegression():
            yield from (_convert_linear(model.coef_, model.intercept_), ("Sigmoid", {}))
        case neural_network.MLPClassifier():
            activations = [model.activation] * (len(model.coefs_) - 1) + ["logistic"]
            for weights, bias, name in zip(
                model.coefs_, model.intercepts_, activations, strict=True
            ):
                yield from (_convert_linear(weights.T, bias), (ACTIVATIONS[name], {}))
        case ensemble.HistGradientBoostingClassifier(is_categorical_=None):
            fields = ["feature_idx", "num_threshold", "left", "right", "value"]
            trees = [[each.nodes[name] for name in fields] for [each] in model._predictors]
            yield from (_convert_trees(trees, model._baseline_prediction.item()), ("Sigmoid", {}))
        case ensemble.GradientBoostingClassifier(init=None, loss="log_loss"):
            trees = [_read_tree(each.tree_, model.learning_rate) for [each] in model.estimators_]
            prior = model.init_.class_prior_
            yield from (_convert_trees(trees, np.log(prior[1] / prior[0])), ("Sigmoid", {}))
        case ensemble.RandomForestClassifier() | ensemble.ExtraTreesClassifier():
            yield _convert_trees([_read_tree(each.tree_, 1 / len(model)) for each in model])
        case tree.DecisionTreeClassifier():
            yield _convert_trees([_read_tree(model.tree_, 1.0)])
        case _:
            raise UserError(
                f"Export cannot convert {' '.join(repr(model).split())} to ONNX. Use CatBoost, or "
                "scikit-learn's gradient boosting, forests, LogisticRegression or MLPClassifier."
            )


def _convert_linear(weights: Any, bias: Any) -> Operator:
    attributes = {"coefficients": np.ravel(weights).tolist(), "intercepts": np.ravel(bias).tolist()}
    return "LinearRegressor", {"domain": ML_DOMAIN, "targets": len(bias), **attributes}


def _read_tree(nodes: Any, weight: float) -> list[Any]:
    values = weight * nodes.value[:, 0, -1]
    return [nodes.feature, nodes.threshold, nodes.children_left, nodes.children_right, values]


def _convert_trees(trees: list[list[Any]], baseline: float = 0.0) -> Operator:
    """Sum trees, each given as arrays of feature, threshold, left child, right child and value."""
    features, thresholds, left, right, values = map(np.concatenate, zip(*trees, strict=True))
    sizes, is_leaf = [len(arrays[0]) for arrays in trees], left <= 0
    tree_ids = np.repeat(np.arange(len(trees)), sizes)
    node_ids = np.concatenate([np.arange(size) for size in sizes])
    # Round down: the nearest float32 may exceed the threshold, and send a row the wrong way.
    nearest = thresholds.astype(np.float32)
    attributes = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": features * ~is_leaf,
        "nodes_values": np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest),
        "nodes_truenodeids": left * ~is_leaf,
        "nodes_falsenodeids": right * ~is_leaf,
        "target_treeids": tree_ids[is_leaf],
        "target_nodeids": node_ids[is_leaf],
        "target_ids": np.zeros(is_leaf.sum(), int),
        "target_weights": values[is_leaf],
        "base_values": np.array([baseline]),
    }
    lists = {name: array.tolist() for name, array in attributes.items()}
    return "TreeEnsembleRegressor", {"domain": ML_DOMAIN, "n_targets": 1, **lists}
