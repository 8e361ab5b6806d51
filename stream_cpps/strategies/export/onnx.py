"""A strategy as ONNX models, a JSON manifest, and an expert advisor for MetaTrader 5."""

import json
import logging
import math
import os
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.errors import UserError
from stream_cpps.strategies import backtest

with require_extra("onnx"):  # includes our own modules, so that one message names every package
    import onnxruntime

    from stream_cpps.strategies.export.converters import convert_to_onnx
    from stream_cpps.strategies.meta_labelling import Strategy

log = logging.getLogger("stream_cpps")

FILE_NAMES = ("main.onnx", "meta.onnx", "strategy.json", "advisor.mq5")
MANIFEST_VERSION = 1


def export_strategy(strategy: Strategy, output_directory: str | os.PathLike[str]) -> list[Path]:
    """Write a strategy's ONNX models, manifest and MetaTrader 5 expert advisor.

    Nothing is written unless onnxruntime and Python agree on every forward row's position.
    A strategy with `Signals(features=...)` gets no advisor, which could not compute them.

    Parameters
    ----------
    strategy
        The result of `MetaLabelling.fit`.
    output_directory
        Created if it does not exist.

    Returns
    -------
    list of Path
        The files that were written.
    """
    X = strategy.rows[strategy.forward_start :].filter("complete")["inputs"].to_numpy()
    models = strategy.main_model, strategy.meta_model
    contents = [convert_to_onnx(model, X.shape[1]) for model in models]
    actual = strategy.compute_positions(*(_predict_with_onnx(graph, X) for graph in contents))
    expected = strategy.compute_positions(*(model.predict_proba(X)[:, 1] for model in models))
    if mismatch_count := int((actual != expected).sum()):
        raise UserError(
            f"onnxruntime and Python disagree on {mismatch_count:,} of {len(X):,} forward rows, so "
            "nothing was exported. ONNX uses float32: change threshold or meta_threshold slightly."
        )
    manifest = _build_manifest(strategy)
    contents.append(json.dumps(manifest, indent=2).encode() + b"\n")
    paths = [Path(output_directory, name) for name in FILE_NAMES]
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    if features := strategy.config.signals.features:
        log.warning("No advisor is written, since it cannot compute the features %s.", features)
        paths.pop().unlink(missing_ok=True)  # a stale one would give these models wrong inputs
    else:
        contents.append(_render_advisor(manifest).encode())
    for path, content in zip(paths, contents, strict=True):
        with write_atomically(path) as file:
            file.write(content)
    return paths


def _predict_with_onnx(model: bytes, X: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the probability of class 1, one row per call, as MetaTrader requests it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return np.array([session.run(None, {"X": row})[0][0, 1] for row in X[:, None]])


def _build_manifest(strategy: Strategy) -> dict[str, Any]:
    config, signals, rows = strategy.config, strategy.config.signals, strategy.rows
    limits = {"stop": config.stop, "take": config.take}
    return {
        "version": MANIFEST_VERSION,
        "symbol": rows["symbol"][0],
        "step_seconds": rows["time"].to_physical().diff().median() / 1e9,  # type: ignore[operator]
        "forward_from": rows["time"][strategy.forward_start].isoformat(),
        "inputs": signals.inputs,
        "distance": "ln(close) less the mean of ln(close) over the last `period` steps, itself too",
        "periods": signals.periods,
        "outputs": {"main.onnx": ["down", "up"], "meta.onnx": ["abstain", "trade"]},
        "threshold": config.threshold,
        "meta_threshold": config.meta_threshold,
        "horizon": config.horizon,
        "markup": signals.markup,
        # The advisor's encoding: 0 scales with volatility, and -1 is no limit.
        **{name: -1 if limit == math.inf else limit or 0 for name, limit in limits.items()},
        "volatility_steps": backtest.VOLATILITY_STEPS,
        "stop_volatilities": backtest.STOP_VOLATILITIES,
        "take_volatilities": backtest.TAKE_VOLATILITIES,
    }


def _render_advisor(manifest: dict[str, Any]) -> str:
    template = Template(Path(__file__).with_name("advisor.mq5").read_text("ascii"))
    periods = manifest["periods"]
    return template.substitute(
        manifest,
        periods=", ".join(map(str, periods)),
        count=len(periods),
        history=max(*periods, backtest.VOLATILITY_STEPS + 1),
    )
