import pytest

from stream_cpps import SettingsError, config
from stream_cpps.cli.settings_options import _FLAGS, make_settings
from stream_cpps.config.settings import COMPONENT_KINDS, Settings
from tests.support.command_line import parse_arguments


@pytest.mark.parametrize("setting", COMPONENT_KINDS)
def test_flag_help_lists_every_component_that_is_not_code(setting):
    with pytest.raises(SettingsError) as raised:
        make_settings({setting: "Unknown"})
    listed = str(raised.value).partition("One of ")[2].partition(", with")[0].split(", ")
    names = [component.__name__ for component in config.get_components(COMPONENT_KINDS[setting])]
    assert listed == [name for name in names if name not in ("River", "Custom")]


def test_lists_and_mappings_agree_in_flags_and_toml(tmp_path):
    expected = Settings(
        alpha=(0.05, 0.01), horizon=(1, 10), selector=None, differences=True,
        costs={"A": 0.001, "B": 0.002}, multipliers={"ES=F": 50},
        risk=config.RiskLevels((0.95,), (1, 5)),
    )  # fmt: skip
    flags = (
        "--alpha 0.05,0.01 --horizon 1 --horizon 10 --selector None --differences --costs "
        "A=0.001,B=0.002 --multipliers ES=F=50 --risk RiskLevels([0.95],horizon=[1,5])"
    )
    (tmp_path / "a.toml").write_text(
        'alpha = [0.05, 0.01]\nhorizon = [1, 10]\nselector = "None"\ndifferences = true\n'
        'costs = { A = 0.001, B = 0.002 }\nmultipliers = { "ES=F" = 50 }\n'
        "[risk]\nconfidence = [0.95]\nhorizon = [1, 5]\n"
    )
    assert parse_arguments(*flags.split()) == expected
    assert parse_arguments("--config", tmp_path / "a.toml") == expected


def test_costs_may_be_text_as_in_a_sweep_axis():
    assert make_settings({"costs": "IBM=0.01"}).costs == {"IBM": 0.01}


def test_every_setting_has_a_flag():
    assert _FLAGS.keys() == {"config", *Settings.__struct_fields__}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--horizon 1.5", "--horizon is '1.5'. Give an integer"),
        ("--alpha 5%", "--alpha is '5%'"),
        ("--alpha 0.1 --alpha 0.1", "Give each value once"),
        ("--costs 0.001", "not SYMBOL=NUMBER"),
        ("--multipliers ES=x", "not SYMBOL=NUMBER"),
        ("--costs A=0.1 --costs A=0.2", "'A' twice"),
        ("--calibrator None", "calibrator: Expected"),
    ],
)
def test_invalid_flag_value_is_named(flags, message):
    with pytest.raises(SettingsError, match=message):
        parse_arguments(*flags.split())
