"""The engine's settings as flags and as a TOML file."""

import ast
import functools
import inspect
import re
import tomllib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from stream_cpps import config
from stream_cpps.config.settings import COMPONENT_KINDS, Settings
from stream_cpps.errors import SettingsError


def _list_components(kind: type[config.Component]) -> str:
    """Return help text that names the components of `kind`, except those that wrap code."""
    names = [
        component.__name__
        for component in config.get_components(kind)
        if not any(field.type is Any for field in msgspec.structs.fields(component)[:1])
    ]
    return f"One of {', '.join(names)}, with any arguments as in Python: 'Name(key=value)'."


_FLAGS: dict[str, tuple[Any, str]] = {
    "config": (Path, "A TOML file of settings. Flags override it."),
    "alpha": (list[str], "The target rate of exceptions, or several, as 0.05,0.01. [0.1]"),
    "horizon": (list[str], "How many steps an interval spans, or several, as 1,10. [1]"),
    "every": (str, "Turn ticks into bars of this length, such as 1m."),
    "cost": (float, "The transaction cost, as a fraction of the value traded. [0.0005]"),
    "costs": (list[str], "The transaction costs of single symbols, as JPM=0.001,KO=0.002."),
    "differences": (bool, "Intervals for price changes. Prices may be zero or negative."),
    "returns": (bool, "The input holds simple returns, not prices."),
    "warmup": (int, "Steps before a symbol's first interval. [20]"),
    **{name: (str, _list_components(kind)) for name, kind in COMPONENT_KINDS.items()},
    "selector": (str, f"{_list_components(config.Selector)} None gives only intervals."),
    "book": (str, "Limits on trading, such as 'Book(cap=0.2, rebalance=5)'."),
    "alarms": (str, "When to raise alarms, such as 'Alarms(jump=3)'."),
    "signals": (str, "Buy, sell or abstain: Signals, or such as 'Signals(ambiguous=0.25)'."),
    "risk": (str, "The levels of VaR, such as 'RiskLevels(confidence=[0.99], horizon=[1, 10])'."),
    "multipliers": (list[str], "Contract sizes, as ES=50,CL=1000. [1]"),
}
_MAPPINGS = ("costs", "multipliers")
_METAVARS = {"alpha": "FLOATS", "horizon": "INTEGERS"} | dict.fromkeys(_MAPPINGS, "SYMBOL=FLOAT")
POSITION_SETTINGS = ("risk", "multipliers")  # these affect only the risk of real positions
SIMULATION_SETTINGS = tuple(name for name in _FLAGS if name not in POSITION_SETTINGS)
_PLAIN_TEXT = {"every"}
_MAX_CONFIG_BYTES = 16 * 2**20


def _normalise_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def _parse_literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return {"true": True, "false": False}.get(node.id, {"type": node.id})
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return ast.literal_eval(node)
    kind = getattr(config, node.func.id, None)
    fields = dict(zip(getattr(kind, "__struct_fields__", ()), node.args, strict=False))
    if len(fields) < len(node.args):
        raise ValueError
    fields |= {str(keyword.arg): keyword.value for keyword in node.keywords}
    return {"type": node.func.id} | {name: _parse_literal(value) for name, value in fields.items()}


def parse_component(setting: str, text: str) -> Any:
    """Parse a component in Python call syntax into built-in types. Nothing is evaluated."""
    name, bracket, arguments = text.strip().partition("(")
    if text.strip().lower() == "none":
        return None
    names = {
        _normalise_name(kind.__name__): kind.__name__
        for kind in config.get_components(config.Component)
    }
    try:
        source = names.get(_normalise_name(name), name) + bracket + arguments
        component = _parse_literal(ast.parse(source, mode="eval").body)
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        message = f"{setting} is {text!r}, which is not a valid Python call. {_FLAGS[setting][1]}"
        raise SettingsError(message) from None
    own_name = "risklevels" if setting == "risk" else setting
    if isinstance(component, dict) and _normalise_name(str(component.get("type"))) == own_name:
        del component["type"]  # a setting with only one component type takes no tag
    return component


def parse_numbers(flag: str, texts: list[str], kind: type[float]) -> list[float]:
    """Parse the values of a flag that may be repeated, each of which may hold commas."""
    try:
        return [kind(item) for text in texts for item in text.strip("[]() ").split(",")]
    except ValueError:
        noun = "an integer" if kind is int else "a number"
        message = f"--{flag} is {','.join(texts)!r}. Give {noun}, or several with commas."
        raise SettingsError(message) from None


def _parse_mapping(flag: str, texts: list[str]) -> dict[str, float]:
    mapping = {}
    for item in ",".join(texts).split(","):
        symbol, _, number = map(str.strip, item.rpartition("="))  # a symbol may be ES=F
        if symbol in mapping:
            raise SettingsError(f"--{flag} has {symbol!r} twice. Give each symbol once.")
        with suppress(ValueError):
            mapping[symbol] = float(number)
        if not symbol or symbol not in mapping:
            raise SettingsError(f"--{flag} has {item!r}, not SYMBOL=NUMBER. {_FLAGS[flag][1]}")
    return mapping


def _parse_flag(name: str, value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if name in _MAPPINGS:
        return _parse_mapping(name, value)
    numbers = parse_numbers(name, value, int if name == "horizon" else float)
    return numbers if len(numbers) > 1 else numbers[0]


def read_config(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(_MAX_CONFIG_BYTES + 1)
    if len(data) > _MAX_CONFIG_BYTES:
        raise SettingsError(f"{path} is over 16 MB, which is too large for settings.")
    try:
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return tomllib.loads(data.decode(encoding))
    except UnicodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None


def _parse_text(name: str, value: Any) -> Any:
    if not isinstance(value, str) or name in _PLAIN_TEXT or name not in _FLAGS:
        return value
    if name in _MAPPINGS:
        return _parse_mapping(name, [value])
    return parse_component(name, value) if _FLAGS[name][0] is str else value


def make_settings(values: dict[str, Any], source: str = "") -> Settings:
    """Validate `values`, in which a component is a table or text. `source` prefixes errors."""
    parsed = {name: _parse_text(name, value) for name, value in values.items()}
    try:
        return msgspec.convert(parsed, Settings)
    except msgspec.ValidationError as error:
        cause, _, field_path = str(error).replace("`", "").partition(" - at $.")
        setting = field_path.partition(".")[0]
        hint = f" {_FLAGS[setting][1]}" if setting in _FLAGS else ""
        prefix = f"{field_path}: " if field_path else ""
        raise SettingsError(f"{source}{prefix}{cause.rstrip('.')}.{hint}") from None


def with_settings(
    command: Callable[..., None], only: Collection[str] = _FLAGS
) -> Callable[..., None]:
    """Replace a command's `settings` parameter with a flag per setting, and `--config`.

    A command with a `given` parameter also receives the explicit settings, as built-in types.
    """
    signature = inspect.signature(command)

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        flags = {name: _parse_flag(name, arguments.pop(name)) for name in only}
        flags = {name: value for name, value in flags.items() if value is not None}
        config = flags.pop("config", None)
        values = (read_config(config) if config else {}) | flags
        if "given" in signature.parameters:
            arguments["given"] = values
        source = f"{config}: " if config and not flags else ""
        command(**arguments, settings=make_settings(values, source))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        parameter.replace(kind=keyword)
        for name, parameter in signature.parameters.items()
        if name not in ("settings", "given")
    ]
    for name in only:
        kind, description = _FLAGS[name]
        option = typer.Option(
            f"--{name}", help=description, show_default=False, metavar=_METAVARS.get(name)
        )
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
