"""Estimators pickled by version 0.1.0 load, and continue as they did in that version."""

import json
import pickle

import pytest

from stream_cpps import Engine
from stream_cpps.engine.migrations.pickles import load_pickle
from tests.released.estimator_fixtures import (
    DIRECTORY,
    LATER_ROWS,
    create_estimators,
    run_engine,
    run_estimator,
)

EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


def approximate(value):
    """Allow for rounding, which differs between processors in the wrapped models."""
    if isinstance(value, list):
        return [approximate(item) for item in value]
    return pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_pickled_estimators_continue_exactly(is_saved_again):
    estimators = load_pickle((DIRECTORY / "estimators.pickle").read_bytes())
    if is_saved_again:
        estimators = pickle.loads(pickle.dumps(estimators))
    for name, new in create_estimators().items():
        assert type(estimators[name]) is type(new)
        assert vars(estimators[name]).keys() == vars(new).keys()
        assert run_estimator(estimators[name], LATER_ROWS) == approximate(EXPECTED[name]), name


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_checkpoint_with_conformal_models_continues_exactly(is_saved_again):
    engine = Engine.load(DIRECTORY / "engine.ckpt", allow_pickle=True)
    if is_saved_again:
        engine = Engine.from_bytes(engine.to_bytes(), allow_pickle=True)
    assert run_engine(engine, LATER_ROWS) == approximate(EXPECTED["engine"])
