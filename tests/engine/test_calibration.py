"""Known values, the miscoverage bound, and coverage on adversarial data."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_cpps as cpps
from stream_cpps import ACI, PID, DtACI, Engine, Interval, NoForecast, Tick, conformal_quantile
from stream_cpps.core.conformal.bank import create_initial_rows
from stream_cpps.core.conformal.calibrators import update_dtaci
from tests.support.factories import (
    DAY,
    MINUTE,
    build_price_path,
    build_tick_table,
    compute_coverage,
    compute_intervals,
    compute_widths,
    feed_ticks,
    filter_events,
    generate_noise,
    run_batch,
)

parametrize_finite_calibrators = pytest.mark.parametrize(
    "calibrator", [ACI(), DtACI(), PID()], ids=repr
)
ADVERSARIAL_RETURNS = {
    "cauchy": np.clip(np.random.default_rng(0).standard_cauchy(10_000) * 1e-4, -0.9, 9),
    "growing": generate_noise(10_000) * np.geomspace(1e-4, 10, 10_000),
    "flipping": generate_noise(10_000) * np.tile(np.repeat([0.2, 2], 25), 200),
}


def build_return_ticks(returns):
    return [Tick(time, "A", float(value)) for time, value in enumerate(returns)]


def create_unscaled_engine(scores, alpha, calibrator):
    """Return an engine whose scores are its absolute inputs, and its first interval."""
    engine = Engine(
        alpha,
        returns=True,
        warmup=len(scores),
        forecaster=NoForecast(),
        scale=cpps.Unscaled(),
        calibrator=calibrator,
    )
    return engine, *filter_events(Interval, feed_ticks(engine, build_return_ticks([0, *scores])))


@pytest.mark.parametrize(
    ("n", "alpha", "half_width"), [(19, 0.1, 18), (8, 0.1, math.inf), (9, 0.1, 9), (149, 0.18, 123)]
)
def test_quantile_matches_known_values(n, alpha, half_width):
    scores = np.random.default_rng(0).permutation(n) + 1
    assert conformal_quantile(scores, alpha) == half_width
    for calibrator in (cpps.Rolling(), ACI(finite=False)):
        _, interval = create_unscaled_engine(scores, alpha, calibrator)
        assert (interval.lower, interval.upper) == (
            -half_width if half_width == math.inf else -1,
            half_width,
        )


def test_quantile_rank_matches_exact_arithmetic():
    for n in (0, 1, 9, 19, 49, 99, 149, 199, 299, 999, 1999):
        for alpha in (Fraction(i, 1000) for i in range(1, 1000)):
            k = math.ceil((n + 1) * (1 - alpha))
            expected = k if k <= n else math.inf
            assert conformal_quantile(np.arange(1, n + 1), float(alpha)) == expected


@pytest.mark.parametrize(
    ("scores", "alpha"), [([1], 0), ([1], 90), ([math.nan], 0.1), ([[1]], 0.1)]
)
def test_quantile_rejects_invalid_arguments(scores, alpha):
    with pytest.raises(cpps.UserError):
        conformal_quantile(scores, alpha)


@pytest.mark.parametrize(
    ("outcome", "covered", "alpha_t"), [(18, True, 0.101), (math.nextafter(18, 19), False, 0.091)]
)
def test_aci_covers_the_boundary_and_a_miss_lowers_alpha_t(outcome, covered, alpha_t):
    engine, _ = create_unscaled_engine(range(1, 20), 0.1, ACI(gamma=0.01, finite=False))
    interval = engine.update(99, "A", outcome)[0]
    assert (interval.matured_covered, interval.alpha) == (covered, pytest.approx(alpha_t))


@pytest.mark.parametrize(("alpha", "window"), [(0.5, 2), (0.1, 9), (0.02, 300), (0.9, 300)])
def test_score_window_keeps_the_latest_scores_under_trends_and_ties(alpha, window):
    ties = np.random.default_rng(0).integers(1, 6, 500)
    scores = np.concatenate([np.arange(900, 1, -1), ties, np.arange(1, 500), ties * 99])
    engine, _ = create_unscaled_engine(scores[:1], alpha, cpps.Rolling(window))
    for score_count, score in enumerate(scores[1:], 2):
        half_width = engine.update(99, "A", score)[0].upper
        assert half_width == conformal_quantile(scores[:score_count][-window:], alpha), score_count


def test_dtaci_alpha_t_matches_known_values():
    record = create_initial_rows([DtACI().to_fields(0.1)])["calibrators"].view(np.recarray)[0]
    for covering_alpha, expected in ((0.05, 0.0713125), (0.5, 0.0748330)):
        update_dtaci(record, covering_alpha)
        assert record.alpha_t == pytest.approx(expected, abs=1e-7)


def test_pid_tracked_quantile_excludes_the_integrator():
    engine, _ = create_unscaled_engine(range(1, 20), 0.1, PID(gain=5.0, finite=False))
    tracked_quantile, max_score = 18, 19
    for t, outcome in enumerate([100, 200, 300], 1):
        max_score = max(max_score, outcome)
        tracked_quantile += 0.1 * (max_score - 1) * 0.9
        half_width = engine.update(99, "A", outcome)[0].upper
        assert half_width == pytest.approx(tracked_quantile + 5 * math.tan(0.9 * math.log(t)))


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.2, 0.3, 0.5])
def test_split_conformal_coverage_is_within_its_finite_sample_bounds(alpha):
    ticks = cpps.synthetic_ticks(700, 60, autocorrelation=0.4, seed=1)
    intervals = Engine(alpha, calibrator=cpps.Split(train=100, calibrate=99)).run(ticks).intervals
    width = pl.col("upper") - pl.col("lower")
    paths = intervals.group_by("symbol").agg(
        pl.col("covered").mean(), spread=width.max() - width.min()
    )
    error = 3 * paths["covered"].std() / math.sqrt(60)
    assert 1 - alpha - error <= paths["covered"].mean() <= 1 - alpha + 1 / 100 + error
    assert paths["spread"].max() < 1e-15


@pytest.mark.parametrize("horizon", [1, 4])
@pytest.mark.slow
def test_split_conformal_scores_exactly_the_steps_after_training(horizon):
    ticks = build_price_path(generate_noise(200))
    prices = np.array([tick.price for tick in ticks])
    scores = abs(prices[horizon:] / prices[:-horizon] - 1)[30:69]
    options = {"calibrator": cpps.Split(30, 39), "forecaster": NoForecast(), "horizon": horizon}
    for alpha in np.arange(1, 40) / 40:
        half_widths = {each.upper for each in compute_intervals(ticks, alpha=alpha, **options)}
        assert half_widths == {conformal_quantile(scores, alpha)}


def test_split_conformal_freezes_its_forecaster():
    ticks = cpps.synthetic_ticks(900, autocorrelation=0.5)
    intervals = compute_intervals(ticks, calibrator=cpps.Split())[1:]
    last, forecasts = np.array([(each.matured_return, each.forecast) for each in intervals]).T
    is_unclipped = abs(last) < 0.015  # larger ones may be clipped
    coefficients = np.polyfit(last[is_unclipped], forecasts[is_unclipped], 1)
    assert coefficients[0] == pytest.approx(0.5, abs=0.2)
    assert np.polyval(coefficients, last[is_unclipped]) == pytest.approx(
        forecasts[is_unclipped], abs=1e-12
    )


@pytest.mark.slow
@settings(max_examples=40)
@given(
    alpha=st.sampled_from([0.01, 0.1, 0.6]),
    gamma=st.floats(0.001, 1),
    finite=st.booleans(),
    horizon=st.integers(1, 3),
    tails=st.sampled_from([cpps.Symmetric(), cpps.TwoTails(), cpps.LowerTail(), cpps.UpperTail()]),
    segments=st.lists(
        st.tuples(st.sampled_from(["over", "under", "still", "tiny"]), st.integers(1, 60)),
        min_size=3,
        max_size=12,
    ),
)
def test_miscoverage_bound_holds_against_an_adversary(alpha, gamma, finite, segments, **options):
    engine = Engine(alpha, returns=True, warmup=5, calibrator=ACI(gamma, 20, finite), **options)
    last = filter_events(Interval, feed_ticks(engine, build_return_ticks(generate_noise(6))))[-1]
    step_count = miss_count = 0
    for behaviour in (name for name, length in segments for _ in range(length)):
        next_returns = {
            "over": last.upper + 1e-4,
            "under": last.lower - 1e-4,
            "still": 0,
            "tiny": 1e-9,
        }
        (last,) = filter_events(
            Interval, engine.update(9, "A", max(-0.99, min(next_returns[behaviour], 1e6)))
        )
        step_count += last.matured_covered is not None
        miss_count += last.matured_covered is False
        assert miss_count <= alpha * step_count + (alpha - last.alpha) / gamma + 1e-6


@parametrize_finite_calibrators
@pytest.mark.parametrize("alpha", [0.1, 0.01])
@pytest.mark.parametrize("name", ADVERSARIAL_RETURNS)
@pytest.mark.slow
def test_coverage_holds_with_finite_intervals_on_adversarial_noise(name, alpha, calibrator):
    intervals = compute_intervals(
        build_return_ticks(ADVERSARIAL_RETURNS[name]),
        alpha=alpha,
        returns=True,
        calibrator=calibrator,
    )
    assert np.isfinite(compute_widths(intervals)).all()
    # The mean of DtACI's experts has no miscoverage bound.
    assert compute_coverage(intervals) == pytest.approx(
        1 - alpha, abs=0.02 if calibrator == DtACI() else 0.005
    )


def test_coverage_holds_when_volatility_rises_fivefold():
    volatility = np.repeat([[0.002], [0.01]], [1500, 100], axis=0)
    intervals = Engine().run(cpps.synthetic_ticks(1600, 40, volatility=volatility)).intervals
    assert intervals["covered"].drop_nulls().tail(100 * 40).mean() >= 0.85


@pytest.mark.parametrize("initial_step_count", [0, 1000])
def test_coverage_recovers_after_a_constant_price(initial_step_count):
    log_returns = np.concatenate(
        [generate_noise(initial_step_count), np.zeros(3000), generate_noise(200, seed=1)]
    )
    intervals = compute_intervals(build_price_path(log_returns))
    assert np.isfinite(compute_widths(intervals)).all()
    assert compute_coverage(intervals[-200:]) > 0.8


@pytest.mark.parametrize("alpha", [0.1, 0.01])
@pytest.mark.parametrize("factor", [10, 0.1])
@pytest.mark.parametrize("step", [50, 1500])
def test_outlier_does_not_inflate_later_widths(step, factor, alpha):
    clean = build_price_path(generate_noise(step + 1500))
    corrupted = [
        *clean[:step],
        Tick(clean[step].time, "A", clean[step].price * factor),
        *clean[step + 1 :],
    ]
    ratios = (
        compute_widths(compute_intervals(corrupted, alpha=alpha))
        / compute_widths(compute_intervals(clean, alpha=alpha))
    )[step:]
    assert ratios.mean() <= 1.3
    assert ratios.max() <= 3


def test_outlier_at_the_open_does_not_inflate_overnight_widths():
    bars = [(day, 14 * 60 + 5 * bar) for day in range(56) if day % 7 < 5 for bar in range(78)]
    times = pl.Series([day * DAY + minute * MINUTE for day, minute in bars])
    clean = build_tick_table(build_price_path(generate_noise(len(bars), volatility=0.001)))
    clean = clean.with_columns(time=times.cast(clean["time"].dtype))
    corrupted = clean.with_columns(clean["price"].clone().scatter(780, clean["price"][780] * 10))
    assert (
        compute_widths(compute_intervals(corrupted)) / compute_widths(compute_intervals(clean))
    )[780:].max() <= 3


@pytest.mark.parametrize("alpha", [0.1, 0.01])
def test_horizon_intervals_are_scored_against_their_own_outcomes(alpha):
    intervals = Engine(alpha, horizon=10).run(cpps.synthetic_ticks(20_000, 2)).intervals
    outcome = (pl.col("price").shift(-10) / pl.col("price") - 1).over("symbol")
    expected = intervals.select(realised=outcome, covered=outcome.is_between("lower", "upper"))
    assert intervals.select("realised", "covered").equals(expected)
    assert intervals["covered"].mean() == pytest.approx(1 - alpha, abs=0.01)


@parametrize_finite_calibrators
@pytest.mark.parametrize(
    ("tails", "below", "above"),
    [(cpps.TwoTails(), 0.05, 0.05), (cpps.LowerTail(), 0.1, 0), (cpps.UpperTail(), 0, 0.1)],
    ids=repr,
)
def test_tail_miss_rates_are_nominal_on_skewed_returns(tails, below, above, calibrator):
    returns = 0.01 - np.random.default_rng(0).exponential(0.01, 8000)
    engine = Engine(returns=True, tails=tails, calibrator=calibrator)
    intervals = engine.run(build_tick_table(build_return_ticks(returns))).intervals
    assert (intervals["realised"] < intervals["lower"]).mean() == pytest.approx(below, abs=0.01)
    assert (intervals["realised"] > intervals["upper"]).mean() == pytest.approx(above, abs=0.01)
    assert (intervals["lower"] == -math.inf).all() == (below == 0)
    assert (intervals["upper"] == math.inf).all() == (above == 0)


@pytest.mark.parametrize("name", [None, "etf_daily.csv.gz", "us_daily_high_low.csv.gz"])
def test_coverage_is_nominal_on_long_daily_series(name, request):
    file = request.getfixturevalue("real_data") / "series" / name if name else cpps.sample_path()
    series = Engine().run(file).intervals.group_by("symbol").agg(pl.col("covered").mean(), pl.len())
    covered = series.filter(pl.col("len") >= 1900)["covered"]
    assert 0.89 <= covered.min() <= covered.max() <= 0.91


def test_miscoverage_bound_holds_for_each_level_and_horizon():
    ticks = build_return_ticks(ADVERSARIAL_RETURNS["flipping"][:2000])
    intervals = compute_intervals(ticks, alpha=[0.1, 0.09, 0.01], horizon=[1, 4], returns=True)
    for pair_index in range(6):
        last = intervals[-1 - pair_index]
        outcomes = [
            each.matured_covered
            for each in intervals
            if (each.confidence, each.horizon) == (last.confidence, last.horizon)
        ]
        alpha, count = 1 - last.confidence, len(outcomes) - outcomes.count(None)
        slack = (alpha - last.alpha) / (0.1 * alpha / math.sqrt(last.horizon))
        assert 0 < outcomes.count(False) <= alpha * count + slack + 1e-6


def test_var_exception_bound_holds_at_every_round():
    volatility = np.tile(np.repeat([0.002, 0.02], 50), 10)[:, None]
    ticks = cpps.synthetic_ticks(1000, 2, volatility=volatility)
    events = run_batch(Engine(), ticks, positions={"SYN0": 10, "SYN1": -5})
    counts, exceptions = Counter(), Counter()
    for risk in filter_events(cpps.Risk, events):
        key, alpha = (risk.confidence, risk.horizon), 1 - risk.confidence
        counts[key] += risk.matured_exception is not None
        exceptions[key] += risk.matured_exception is True
        assert exceptions[key] <= alpha * counts[key] + (1 - risk.alpha / alpha) / 0.02 + 1e-6
    assert exceptions.total() > 0
