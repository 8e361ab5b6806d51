"""Each rule on real prices, net of transaction costs, beside skfolio's, and its run time.

    STREAM_CPPS_DATA=directory python benchmarks/rules.py results|intraday|budget
    python benchmarks/rules.py speed

The first `results` takes about five minutes, nearly all in the peers, which are then cached.
"""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from panels import compute_returns, convert_to_long, load_panels
from round_timing import (
    generate_returns,
    measure_cpu_seconds,
    measure_round_seconds,
)
from rule_peers import PEERS, TEST_START, predict_online, simulate_accounts
from scipy import stats
from threadpoolctl import threadpool_limits
from timing import (
    measure_min_seconds,
    print_table,
)

from stream_cpps import (
    Book,
    Engine,
    EqualWeight,
    HighReturnLowRisk,
    InverseWidth,
    LowerTail,
    MaxForecast,
    MaxLowerBound,
    MaxPortfolioLowerBound,
    Proportional,
    RandomMixes,
    RiskBudget,
    RiskParity,
    Symmetric,
    TopK,
    read_ticks,
    synthetic_ticks,
)

COSTS = (0.0005, 0.002)
REFERENCE = "skfolio minimum variance"
RULES = [
    EqualWeight(),
    MaxPortfolioLowerBound(),
    RiskParity(),
    MaxLowerBound(),
    HighReturnLowRisk(),
    TopK(),
    InverseWidth(),
    Proportional(floor=-0.01),
    RiskBudget(),
    MaxForecast(),
]
VARIANTS = [
    (MaxPortfolioLowerBound(max_weight=1.0), Book()),
    (MaxPortfolioLowerBound(), Book(delay=1)),
    (MaxLowerBound(), Book(hurdle=0.0)),
    (HighReturnLowRisk(), Book(hurdle=0.0)),
]


def format_label(rule, book):
    return f"`{rule}`" + (f", `{book}`" if book != Book() else "")


def compute_max_drawdown(returns):
    wealth = np.cumprod(np.r_[1, 1 + returns])
    return (1 - wealth / np.maximum.accumulate(wealth)).max()


def compute_mean_exposure(result):
    return result.weights["weight"].abs().sum() / len(result.selections)


def compute_metrics(prices, net, turnover):
    years = (prices.index[-1] - prices.index[TEST_START]).days / 365.25
    return {
        "sharpe": net.mean() / net.std() * np.sqrt(len(net) / years) if net.any() else 0.0,
        "cvar": -np.sort(net)[: len(net) // 20].mean(),
        "drawdown": compute_max_drawdown(net),
        "turnover": turnover.mean(),
    }


def evaluate_rule(prices, ticks, rule, book, cost):
    selections = Engine(selector=rule, book=book, cost=cost).run(ticks).selections
    rounds = selections.filter(pl.col("time") >= prices.index[TEST_START])[:-1]
    assert rounds["time"].to_list() == list(prices.index[TEST_START:-1])  # the peers' days
    metrics = compute_metrics(prices, rounds["net"].to_numpy(), rounds["turnover"].to_numpy())
    return metrics | {"coverage": rounds["covered"].mean()}


def evaluate_panel(name, prices, cases):
    """Yield the metrics of each case and peer, at each cost."""
    ticks, returns = convert_to_long(prices, "price"), compute_returns(prices)
    accounts = {peer: simulate_accounts(fit(returns), returns) for peer, fit in PEERS.items()}
    for cost in COSTS:
        key = {"panel": name, "cost": cost}
        for case in cases:
            yield key | {"rule": format_label(*case)} | evaluate_rule(prices, ticks, *case, cost)
        for peer, (gross, turnover) in accounts.items():
            yield key | {"rule": peer} | compute_metrics(prices, gross - cost * turnover, turnover)


def format_ratio(values, references):
    """Return the geometric mean of the ratios, and its standard error."""
    ratios = (values / references).to_numpy()
    if not (ratios > 0).all():  # the rule stayed in cash on a panel
        return "none"
    mean = stats.gmean(ratios)
    return f"{mean:.2f} ± {mean * stats.sem(np.log(ratios)):.2f}"


def print_mean_table(metrics):
    rows = []
    for (rule,), group in metrics.group_by("rule", maintain_order=True):
        rows.append([rule])
        for cost in COSTS:
            own, reference = group.filter(cost=cost), metrics.filter(rule=REFERENCE, cost=cost)
            error = stats.sem((own["sharpe"] - reference["sharpe"]).to_numpy())
            rows[-1] += [
                f"{own['sharpe'].mean():.2f} ± {error:.2f}",
                format_ratio(own["cvar"], reference["cvar"]),
                f"{own['turnover'].mean():.2%}",
            ]
        own, reference = group.filter(cost=COSTS[0]), metrics.filter(rule=REFERENCE, cost=COSTS[0])
        coverage = own["coverage"].mean()
        rows[-1] += [
            format_ratio(own["drawdown"], reference["drawdown"]),
            "none" if coverage is None else f"{coverage:.3f}",
        ]
    header = [f"{x}, {cost * 1e4:g} bp" for cost in COSTS for x in ("Sharpe", "CVaR", "Turnover")]
    print_table(["Rule", *header, "Drawdown", "Coverage"], rows)


def print_panel_table(metrics):
    rules = format_label(MaxPortfolioLowerBound(), Book()), REFERENCE, "`EqualWeight()`"
    rows = []
    for (panel,), group in metrics.filter(cost=COSTS[0]).group_by("panel", maintain_order=True):
        selected = pl.concat([group.filter(rule=rule) for rule in rules])
        rows.append([panel] + [
            " / ".join(format(value, spec) for value in selected[column])
            for column, spec in (("sharpe", ".2f"), ("cvar", ".2%"), ("turnover", ".2%"))
        ])  # fmt: skip
    print_table(["Default / minimum variance / equal weight", "Sharpe", "CVaR", "Turnover"], rows)


def print_results():
    cases = [(rule, Book()) for rule in RULES] + VARIANTS
    metrics = pl.DataFrame(
        row for name, prices in load_panels().items() for row in evaluate_panel(name, prices, cases)
    )
    print_mean_table(metrics)
    print()
    print_panel_table(metrics)


def print_intraday():
    """Print the fraction of the account that costs take, on each file that is not daily."""
    directory, rows = Path(os.environ["STREAM_CPPS_DATA"]), []
    cases = [(MaxPortfolioLowerBound(), Book(), cost) for cost in COSTS]
    cases.append((MaxLowerBound(), Book(hurdle=0.0), COSTS[0]))
    for path in sorted([*directory.glob("series/*.csv*"), *directory.glob("training/*.parquet")]):
        if "daily" in path.name or "vix" in path.name:
            continue
        ticks, cells = read_ticks(path), []
        for rule, book, cost in cases:
            selections = Engine(selector=rule, book=book, cost=cost).run(ticks).selections
            cells.append(f"{1 - (1 - cost * selections['turnover']).product():.2%}")
        rows.append([f"`{path.name}`", ticks["symbol"].n_unique(), f"{len(selections):,}", *cells])
    header = ["Default, 5 bp", "Default, 20 bp", "The paper's rule, 5 bp"]
    print_table(["File", "Symbols", "Rounds", *header], rows)


def print_budget_table(ticks):
    rows = []
    for rule, tails in [
        (RiskBudget(), Symmetric()),
        (RiskBudget(leverage=10.0), Symmetric()),
        (RiskBudget(leverage=10.0), LowerTail()),
        (RiskBudget(0.002, EqualWeight()), Symmetric()),
    ]:
        result = Engine(selector=rule, tails=tails).run(ticks)
        rounds = result.selections[:-1]
        equal = result.baselines.filter(rule="equal_weight")["net"][:-1].to_numpy()
        rows.append([
            f"`{rule}`" + ("" if tails == Symmetric() else f", `{tails}`"),
            "0.05" if tails == Symmetric() else "0.10",
            f"{rounds.select((pl.col('gross') < -rule.loss).mean()).item():.3f}",
            f"{compute_mean_exposure(result):.0%}",
            f"{compute_max_drawdown(rounds['net'].to_numpy()):.1%}",
            f"{compute_max_drawdown(compute_mean_exposure(result) * equal):.1%}",
        ])  # fmt: skip
    header = [
        "Nominal rate",
        "Exception rate",
        "Invested",
        "Drawdown",
        "Equal weight's",
    ]
    print_table(["Budget", *header], rows)


def print_budgets():
    for name, prices in load_panels().items():
        if name in ("23 ETFs", "12 ECB euro rates"):
            print(f"\n{name}\n")
            print_budget_table(convert_to_long(prices, "price"))


def print_round_speed():
    """The portfolio stage is what `run` takes, less what it takes with no selector."""
    returns = generate_returns(TEST_START + 50, 20)
    peer_seconds = min(measure_cpu_seconds(predict_online, returns, 1) for _ in range(3)) / 50
    print(f"A round of skfolio's `online_predict` on 20 symbols: {peer_seconds * 1e6:,.0f} µs\n")
    rows = []
    for symbol_count in (20, 500, 5000):
        total, intervals = measure_round_seconds(symbol_count, MaxPortfolioLowerBound(), None)
        rows.append([f"{symbol_count:,}"])
        for seconds in (total - intervals, total):
            ratio = f" ({peer_seconds / seconds:,.0f}x)" if symbol_count == 20 else ""
            rows[-1] += [f"{seconds * 1e6:,.1f}{ratio}", f"{seconds / symbol_count * 1e9:.0f}"]
    header = ["Portfolio stage, µs", "ns a symbol", "With the intervals, µs", "ns a symbol"]
    print_table(["Symbols", *header], rows)
    print()


def run_rule(ticks, rule, book):
    Engine(selector=rule, book=book).run(ticks)


def print_rule_speed():
    cases = [(rule, Book()) for rule in [*RULES, TopK(500), HighReturnLowRisk(500)]]
    cases += [(MaxLowerBound(), Book(cap=0.002)), (InverseWidth(), Book(cap=0.06, hold=5, delay=1))]
    ratios, candidates = [], []
    for symbols in (20, 1000):
        ticks = synthetic_ticks(1_000_000 // symbols, symbols)
        seconds = measure_min_seconds(*(partial(run_rule, ticks, *case) for case in cases))
        ratios.append([f"{each / seconds[0]:.2f}" for each in seconds])
    rows = [(format_label(*case), *row) for case, *row in zip(cases, *ratios, strict=True)]
    print_table(["`run` against equal weight", "20 symbols", "1,000 symbols"], rows)

    ticks, rounds = synthetic_ticks(2100, 20), 2000
    for count in (100, 1000):
        rules = HighReturnLowRisk(), HighReturnLowRisk(candidates=RandomMixes(count))
        baseline_seconds, candidate_seconds = measure_min_seconds(
            *(partial(run_rule, ticks, rule, Book()) for rule in rules)
        )
        candidates.append(
            [f"{count:,}", f"{(candidate_seconds - baseline_seconds) / count / rounds * 1e9:.0f}"]
        )
    print()
    print_table(["Candidates of 3 symbols", "ns per candidate and round"], candidates)


def print_speed():
    print_round_speed()
    print_rule_speed()


if __name__ == "__main__":
    (command,) = sys.argv[1:] or ["results"]
    commands = {
        "results": print_results,
        "intraday": print_intraday,
        "budget": print_budgets,
        "speed": print_speed,
    }
    with threadpool_limits(1):  # idle BLAS threads would add to the peers' CPU time
        commands[command]()
