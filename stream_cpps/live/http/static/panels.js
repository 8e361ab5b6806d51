// The tiles, and the panels of positions, weights and alarms.

import { renderRows, setText } from "./dom.js";
import * as format from "./format.js";
import { formatBounds, isUnderCovered } from "./table.js";

const MAX_NORMAL_LAG = 60; // seconds
const RATE_WINDOW = 5000; // ms
const LOSS_COUNTERS = ["missed", "invalid", "future", "rejected"];
let rateSamples = [];

function renderTile(id, value, detail, className = "") {
  setText(`#${id} strong`, value);
  setText(`#${id} small`, detail);
  document.querySelector(`#${id} strong`).className = className;
}

function renderPanel(id, summary, rows, note, selectedSymbol) {
  setText(`#${id} small`, summary);
  document.querySelector(`#${id} small`).title = summary;
  renderRows(document.querySelector(`#${id} tbody`), rows, selectedSymbol);
  setText(`#${id} .note`, note);
}

// Returns the function from a value to a cell with a bar from zero.
function createBarScale(entries) {
  const values = [0, ...entries.map(([, value]) => value)];
  const [min, max] = [Math.min(...values), Math.max(...values)];
  return (value) => ({
    className: value < 0 ? "bar negative" : "bar",
    bar: [Math.min(value, 0), Math.max(value, 0)].map((end) => (end - min) / (max - min || 1)),
  });
}

function describeTruncation(shownCount, count) {
  return shownCount < count ? `The largest ${shownCount} of ${format.formatCount(count)}.` : "";
}

export function renderFeedTiles(stats) {
  const { lag_seconds: lag, received } = stats;
  const isLate = lag > MAX_NORMAL_LAG;
  const lagDetail = lag === null ? "No tick yet" : isLate ? "Idle, delayed or replayed" : "Age of the last tick";
  renderTile("lag", format.formatDuration(lag), lagDetail, isLate ? "warn" : "");
  const time = performance.now();
  rateSamples = rateSamples.filter((sample) => time - sample.time < RATE_WINDOW && sample.received <= received);
  const [first] = rateSamples;
  rateSamples.push({ time, received });
  const rate = first && (1000 * (received - first.received)) / (time - first.time);
  const losses = LOSS_COUNTERS.filter((name) => stats[name]);
  const counts = ["received", ...losses].map((name) => `${format.formatCount(stats[name])} ${name}`);
  renderTile("rate", format.formatAmount(rate), counts.join(" · "));
  document.querySelector("#rate small").className = losses.length ? "bad" : "";
}

export function renderCoverageTile(snapshot) {
  let [coveredCount, maturedCount, lowCount] = [0, 0, 0];
  for (const row of snapshot.rows) {
    coveredCount += row.coveredCount ?? 0;
    maturedCount += row.maturedCount ?? 0;
    lowCount += isUnderCovered(row, snapshot);
  }
  const detail = lowCount ? `${format.pluralise(lowCount, "symbol")} low` : `last ${snapshot.window} steps`;
  const coverage = format.formatPercent(maturedCount ? coveredCount / maturedCount : null);
  renderTile("coverage", coverage, `Target ${format.formatLevel(snapshot.confidence)} · ${detail}`);
}

export function renderRiskTiles({ risk }) {
  const hasRisk = risk && !risk.error;
  const level = hasRisk ? `${format.formatLevel(risk.confidence)}, ${format.pluralise(risk.horizon, "round")}` : "";
  setText("#value-at-risk h2", hasRisk ? `VaR (${level})` : "VaR");
  const detail = hasRisk
    ? `${format.pluralise(risk.exception_count, "exception")} in ${format.pluralise(risk.matured_count, "round")}`
    : risk?.error ?? "No positions";
  renderTile("value-at-risk", format.formatAmount(risk?.value_at_risk), detail);
  renderTile("shortfall", format.formatAmount(risk?.expected_shortfall), hasRisk ? "Mean loss beyond VaR" : "");
  renderTile("market-value", format.formatAmount(risk?.market_value), risk?.cash == null ? "" : `Cash ${format.formatAmount(risk.cash)}`);
}

export function renderPositions({ risk, rowsBySymbol }, selectedSymbol) {
  if (!risk) {
    renderPanel("risk", "", [], "No positions are set. Publish them on the topic cpps/positions to see their VaR.");
    return;
  }
  const [toBar, stale] = [createBarScale(risk.largest), new Set(risk.stale)];
  const rows = risk.largest.map(([symbol, contribution]) => ({
    symbol,
    cells: [
      stale.has(symbol) ? { text: symbol, className: "warn", title: `${symbol}: stale price` } : symbol,
      format.formatQuantity(rowsBySymbol.get(symbol)?.quantity), format.formatAmount(contribution), toBar(contribution),
    ],
  }));
  const staleSummary = stale.size ? ` · ${format.formatCount(stale.size)} stale: ${risk.stale.slice(0, 10).join(", ")}` : "";
  renderPanel("risk", format.formatCount(risk.count) + staleSummary, rows, describeTruncation(rows.length, risk.count), selectedSymbol);
  document.querySelector("#risk small").className = stale.size ? "warn" : "";
}

export function renderWeights({ selection }, selectedSymbol) {
  if (!selection) {
    renderPanel("weights", "", [], "No selection since the service started.");
    return;
  }
  const toBar = createBarScale(selection.largest);
  const rows = selection.largest.map(([symbol, weight]) => ({ symbol, cells: [symbol, format.formatWeight(weight), toBar(weight)] }));
  const bounds = `next ${formatBounds(selection, {}).join(" to ")}`;
  const note = `${describeTruncation(rows.length, selection.count)} Cash ${format.formatPercent(selection.cash)}, turnover ${format.formatPercent(selection.turnover)}.`;
  renderPanel("weights", bounds, rows, note, selectedSymbol);
}

export function renderAlarms({ alarms, alarm_count: count }) {
  const rows = alarms.map(({ symbol, time, kind, detail }) => ({
    symbol,
    cells: [
      symbol || "(feed)", { text: format.formatTime(time), className: "muted" },
      { text: kind, className: kind === "gap" ? "bad" : "warn" }, detail,
    ],
  }));
  const summary = count > rows.length ? `latest ${rows.length} of ${format.formatCount(count)}` : `${count || ""}`;
  renderPanel("alarms", summary, rows, count ? "" : "None since the service started.", null);
}
