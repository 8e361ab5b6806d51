"""One definition of the settings serves Python, TOML, flags and checkpoints."""

import inspect
import math

import numpy as np
import pytest
from river import linear_model

import stream_cpps as cpps
from stream_cpps import Engine, Settings, SettingsError
from tests.support.command_line import parse_arguments

EXPECTED_SETTINGS = Settings(
    alpha=0.05,
    horizon=2,
    every="1h30m",
    returns=True,
    forecaster=cpps.NoForecast(),
    scale=cpps.Ewma(half_life=8),
    calibrator=cpps.ACI(gamma=0.01, finite=False),
    tails=cpps.TwoTails(),
    alarms=cpps.Alarms(jump=3),
)
TOML = """
alpha = 0.05
horizon = 2
every = "1h30m"
returns = true
forecaster = "NoForecast"
scale = "Ewma(half_life=8)"
tails = { type = "TwoTails" }
alarms.jump = 3

[calibrator]
type = "ACI"
gamma = 0.01
finite = false
"""
FLAGS = (
    "--alpha 0.05 --horizon 2 --every 1h30m --returns --forecaster no-forecast --scale Ewma(8) "
    "--calibrator aci(gamma=0.01,finite=False) --tails TwoTails() --alarms Alarms(jump=3)"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_python_toml_flags_and_checkpoints_agree(tmp_path, encoding):
    (tmp_path / "a.toml").write_text(TOML, encoding, newline="\r\n")
    assert (
        parse_arguments("--config", tmp_path / "a.toml")
        == parse_arguments(*FLAGS.split())
        == EXPECTED_SETTINGS
    )
    assert (
        Engine.from_bytes(Engine.from_settings(EXPECTED_SETTINGS).to_bytes()).settings
        == EXPECTED_SETTINGS
    )
    overridden = parse_arguments("--config", tmp_path / "a.toml", "--alpha", 0.2)
    assert (overridden.alpha, overridden.horizon) == (0.2, 2)


def test_default_settings_are_as_documented():
    components = {"forecaster": cpps.AR1(), "scale": cpps.VolatilityMix(), "calibrator": cpps.ACI()}
    explicit = Engine(
        0.1,
        horizon=1,
        every=None,
        cost=0.0005,
        selector=cpps.MaxPortfolioLowerBound(),
        **components,
    )
    assert parse_arguments() == Engine().settings == explicit.settings


def test_settings_accept_numpy_scalars_and_are_immutable():
    engine = Engine(np.float64(0.2), horizon=np.int64(2), calibrator=cpps.ACI(window=np.int32(9)))
    assert engine.settings == Settings(alpha=0.2, horizon=2, calibrator=cpps.ACI(window=9))
    with pytest.raises(AttributeError):
        engine.settings.calibrator.window = 10


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        *[({"alpha": value}, "alpha") for value in (0, 1, 90, math.nan, "0.1", True)],
        *[({"horizon": value}, "horizon") for value in (0, 1.5, 10**9)],
        *[({"every": value}, "every") for value in ("", "0s", "1M", "5", "-1m", "1m later", 60)],
        ({"cost": -0.1}, "cost"),
        ({"calibrator": "ACI"}, r"calibrator.*ACI\(\)"),
        ({"calibrator": cpps.ACI}, r"calibrator.*ACI\(\)"),
        ({"scale": cpps.ACI()}, r"scale.*Ewma\(\)"),
        ({"forecaster": cpps.River()}, "river regressor"),
        ({"forecaster": linear_model.LinearRegression}, "regressor"),
        ({"forecaster": linear_model.LogisticRegression()}, "regressor"),
        ({"calibrator": cpps.Split(), "warmup": 50}, "Split.*warmup"),
        ({"horizon": 10, "warmup": 5}, "warmup.*horizon"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_setting_is_named(settings, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        Engine(**settings)


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ("alpha = 90", "a.toml.*alpha"),
        ("alpha = 0,1", "a.toml.*line 1"),
        ("[calibrator]\ngamma = 0.1", "calibrator.*type"),
        ("calibrator = 'ACY'", "ACY.*DtACI"),
        ("calibrator = 'ACI(gama=0.1)'", "gama"),
        ("calibrator = 'ACI(gamma=2)'", "gamma"),
        ("calibrator = 'ACI(gamma=print(1))'", "calibrator"),
        ("calibrator = 'ACI('", "calibrator"),
    ],
)
def test_invalid_config_file_is_named(tmp_path, toml, expected_message):
    (tmp_path / "a.toml").write_text(toml)
    with pytest.raises(SettingsError, match=expected_message):
        parse_arguments("--config", tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["--alpha", 90], "alpha"), (["--config", "absent.toml"], "absent.toml"), ([], "absent.csv")],
)
def test_cli_prints_one_error_and_exits_with_2(cli, arguments, expected_message):
    process = cli("replay", "absent.csv", *arguments)
    assert (process.returncode, process.stdout) == (2, "")
    (message,) = process.stderr.splitlines()
    assert expected_message in message


def test_engine_signature_lists_every_setting_with_its_default():
    parameters = inspect.signature(Engine).parameters
    assert tuple(parameters) == Settings.__struct_fields__
    assert Engine().settings == Settings()
    with pytest.raises(TypeError, match="alhpa"):
        Engine(alhpa=0.1)
