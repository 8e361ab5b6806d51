"""A checkpoint loads exactly or raises a clear error. `test_entry_points` covers resuming."""

import hashlib
import os
import pickle
from contextlib import suppress

import msgspec
import numpy as np
import pytest
from river import compose, linear_model

from stream_cpps import Book, CheckpointError, Engine, HighReturnLowRisk, RandomMixes, Signals
from tests.support.factories import feed_ticks, generate_daily_ticks

TICKS = generate_daily_ticks(200)


def create_warm_engine(**settings):
    engine = Engine(**settings)
    feed_ticks(engine, TICKS[:400])
    return engine


def edit_checkpoint(data, edit):
    """Return the checkpoint that another release might have written."""
    header, _, remainder = data.partition(b"\n")
    body = msgspec.msgpack.decode(remainder[32:])
    edit(body)
    encoded = msgspec.msgpack.encode(body)
    return header + b"\n" + hashlib.sha256(encoded).digest() + encoded


def fill_array(data, name, value):
    def edit_body(body):
        dtype, shape, _ = body["arrays"][name]
        body["arrays"][name][2] = np.full(shape, value).astype(dtype).tobytes()

    return edit_checkpoint(data, edit_body)


def test_truncation_and_bit_flips_are_detected():
    data = create_warm_engine().to_bytes()
    for index in [*range(70), *range(70, len(data), 997), len(data) - 1]:
        flipped = data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]
        for corrupted in (data[:index], flipped):
            with pytest.raises(CheckpointError):
                Engine.from_bytes(corrupted)


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda data: b"", "not a checkpoint"),
        (lambda data: b"time,symbol,price\n", "not a checkpoint"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + b"\n", "corrupt"),
        (lambda data: data.replace(b"checkpoint 2", b"checkpoint 99"), "version 99.*Upgrade"),
        (
            lambda data: edit_checkpoint(data, lambda body: body["settings"].update(new=1)),
            "new.*Upgrade",
        ),
        (
            lambda data: edit_checkpoint(
                data, lambda b: b["arrays"].update(new=b["arrays"]["open_bars"])
            ),
            "new.*Upgrade",
        ),
    ],
)
def test_load_error_names_the_file_and_the_cause(tmp_path, corrupt, expected_message):
    (tmp_path / "state").write_bytes(corrupt(create_warm_engine().to_bytes()))
    with pytest.raises(CheckpointError, match=f"state .*{expected_message}"):
        Engine.load(tmp_path / "state")


@pytest.mark.parametrize("name", ["missing", "."])
def test_load_rejects_a_missing_file_or_a_directory(tmp_path, name):
    with pytest.raises(CheckpointError, match=r"cannot be read|not a state directory"):
        Engine.load(tmp_path / name)


@pytest.mark.parametrize(
    "name", ["last_ticks.series", "assets.symbol", "windows.head_index", "clock.series_count"]
)
@pytest.mark.parametrize("value", [-5, 10**6])
def test_out_of_range_index_is_rejected_despite_a_valid_checksum(name, value):
    with pytest.raises(CheckpointError, match="inconsistent"):
        Engine.from_bytes(fill_array(create_warm_engine().to_bytes(), name, value))


@pytest.mark.slow
def test_no_stored_integer_crashes_the_interpreter():
    selector = HighReturnLowRisk(2, RandomMixes(2, 2))
    engine = Engine(
        warmup=5, every="1d", selector=selector, book=Book(delay=2), signals=Signals([3])
    )
    engine.set_positions({"A": 1})
    feed_ticks(engine, TICKS[:100])
    data, loaded_count = engine.to_bytes(), 0
    for name, (dtype, *_) in msgspec.msgpack.decode(data.partition(b"\n")[2][32:])[
        "arrays"
    ].items():
        for value in (-(2**30), 2**30) if "i" in dtype else ():
            with suppress(CheckpointError):
                corrupted = Engine.from_bytes(fill_array(data, name, value))
                feed_ticks(corrupted, TICKS[100:130])
                loaded_count += 1
    assert loaded_count > 20  # counters and timestamps may hold any value


def test_missing_field_takes_its_default():
    def remove_fields(body):
        del body["arrays"]["last_ticks.split_factor"], body["settings"]["alarms"]

    older = Engine.from_bytes(edit_checkpoint(create_warm_engine().to_bytes(), remove_fields))
    assert feed_ticks(older, TICKS[400:]) == feed_ticks(create_warm_engine(), TICKS[400:])


def test_checkpoint_size_is_constant():
    engine = create_warm_engine()
    size = len(engine.to_bytes())
    feed_ticks(engine, generate_daily_ticks(2500)[400:])
    assert len(engine.to_bytes()) == size


def test_failed_save_keeps_the_previous_checkpoint(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    Engine().save(tmp_path / "state")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises((OSError, CheckpointError), match="No space"):
        create_warm_engine().save(tmp_path / "state")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [Engine().to_bytes()]


def test_unpickling_requires_allow_pickle(monkeypatch):
    without_model, with_model = (
        create_warm_engine().to_bytes(),
        create_warm_engine(forecaster=linear_model.PARegressor()).to_bytes(),
    )
    monkeypatch.setattr(pickle, "loads", pytest.fail)
    assert Engine.from_bytes(without_model).to_bytes() == without_model
    with pytest.raises(CheckpointError, match="allow_pickle=True"):
        Engine.from_bytes(with_model)


def test_unpicklable_model_warns_at_construction():
    model = compose.FuncTransformer(lambda x: x) | linear_model.LinearRegression()
    with pytest.warns(UserWarning, match="cannot be saved"):
        engine = Engine(forecaster=model)
    with pytest.raises(CheckpointError, match="cannot be saved"):
        engine.to_bytes()


def test_custom_selector_must_be_passed_on_load():
    def select_weights(view):
        return {min(view.outlooks): 0.5}

    engine = create_warm_engine(selector=select_weights)
    with pytest.raises(CheckpointError, match="selector=rule"):
        Engine.from_bytes(engine.to_bytes())
    resumed = Engine.from_bytes(engine.to_bytes(), selector=select_weights)
    assert feed_ticks(resumed, TICKS[400:]) == feed_ticks(engine, TICKS[400:])


def test_events_buffered_after_an_error_survive_a_checkpoint():
    def select_weights(view):
        return {"A": 1 / (view.time != TICKS[400].time)}

    engine = create_warm_engine(selector=select_weights)
    with pytest.raises(ZeroDivisionError):
        feed_ticks(engine, TICKS[400:402])
    resumed = Engine.from_bytes(engine.to_bytes(), selector=select_weights)
    assert feed_ticks(resumed, TICKS[402:]) == feed_ticks(engine, TICKS[402:])


def test_steps_buffered_after_an_error_train_the_model_once():
    def select_weights(view):
        return {"A": 1 / (view.time != TICKS[400].time)}

    engine = create_warm_engine(selector=select_weights, forecaster=linear_model.LinearRegression())
    with pytest.raises(ZeroDivisionError):
        feed_ticks(engine, TICKS[400:402])
    resumed = Engine.from_bytes(engine.to_bytes(), selector=select_weights, allow_pickle=True)
    assert feed_ticks(resumed, TICKS[402:]) == feed_ticks(engine, TICKS[402:])
