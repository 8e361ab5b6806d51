// Poll the snapshot, and show the state of the connection.
// The next request waits for the last response, so a slow browser only skips updates.

import { drawChart } from "./chart.js";
import { setText } from "./dom.js";
import * as format from "./format.js";
import * as panels from "./panels.js";
import { formatBounds, parseRow, SymbolTable } from "./table.js";

const REQUEST_TIMEOUT = 5000; // ms
const RETRY_INTERVAL = 1000;
const HIDDEN_INTERVAL = 10_000; // a background tab still shows the status in its title
const STATUS_LABELS = { live: "Live", offline: "Feed disconnected", disconnected: "Disconnected" };

const table = new SymbolTable(selectSymbol);
let lastResponseTime, endPause = () => {};

function readSymbolFromUrl() {
  table.selectedSymbol = new URLSearchParams(location.hash.slice(1)).get("symbol") ?? undefined;
  table.renderVisibleRows();
  endPause();
}

function selectSymbol(symbol) {
  location.replace(`#${new URLSearchParams({ symbol })}`);
  readSymbolFromUrl();
}

function renderStatus(status, detail = "") {
  document.body.dataset.status = status;
  document.title = `${STATUS_LABELS[status]} · stream-cpps`;
  setText("#status", STATUS_LABELS[status]);
  setText("#status-detail", detail);
}

function renderSelectedSymbol(symbol, steps, snapshot) {
  const row = snapshot.rowsBySymbol.get(symbol);
  setText("#chart h2", symbol ?? "");
  const bounds = row?.time === undefined ? "" : formatBounds(row, snapshot).join(" to ");
  const coverage = row?.maturedCount ? ` · covered ${row.coveredCount} of ${row.maturedCount}` : "";
  setText("#chart small", bounds && `${format.formatPrice(row.price)} · next ${bounds}${coverage}`);
  drawChart(steps, snapshot);
}

function renderPage({ snapshot, stats, steps }, symbol) {
  snapshot.rows = snapshot.rows.map(parseRow);
  snapshot.rowsBySymbol = new Map(snapshot.rows.map((row) => [row.symbol, row]));
  snapshot.time = snapshot.rows.reduce((latest, { time }) => (time > latest ? time : latest), -Infinity);
  setText("#clock", Number.isFinite(snapshot.time) ? `Last step ${format.formatTime(snapshot.time)} UTC` : "");
  table.update(snapshot);
  table.selectedSymbol ??= table.firstSymbol;
  renderSelectedSymbol(symbol, steps, snapshot);
  panels.renderFeedTiles({ ...stats, rejected: snapshot.rejected_count });
  panels.renderCoverageTile(snapshot);
  panels.renderRiskTiles(snapshot);
  panels.renderPositions(snapshot, symbol);
  panels.renderWeights(snapshot, symbol);
  panels.renderAlarms(snapshot);
  if (stats.online) renderStatus("live");
  else renderStatus("offline", "The service is running, but its feed is offline. Prices are not current.");
}

// Returns the ms to wait before the next request.
async function refreshPage() {
  const symbol = table.selectedSymbol;
  try {
    const url = new URL(`snapshot?${new URLSearchParams({ symbol: symbol ?? "" })}`, location.href);
    const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const content = await response.json();
    renderPage(content, symbol);
    lastResponseTime = Date.now();
    if (symbol !== table.selectedSymbol) return 0;
    return document.hidden ? HIDDEN_INTERVAL : 1000 * content.refresh_seconds;
  } catch (error) {
    const age = lastResponseTime ? ` Figures are from ${format.formatTime(lastResponseTime)} UTC.` : "";
    renderStatus("disconnected", `The service does not answer (${error.message}).${age} Retrying.`);
    return RETRY_INTERVAL;
  }
}

document.addEventListener("pointerdown", ({ target }) => {
  const symbol = target.closest("tr[data-symbol]")?.dataset.symbol;
  if (symbol) selectSymbol(symbol);
});
document.addEventListener("visibilitychange", () => endPause());
window.addEventListener("hashchange", readSymbolFromUrl);
readSymbolFromUrl();
while (true) {
  const delay = await refreshPage();
  await new Promise((resolve) => setTimeout((endPause = resolve), delay));
}
