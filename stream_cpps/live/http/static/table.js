// The symbol table. Only the visible rows are in the DOM, whatever the symbol count.

import { renderRows, setText } from "./dom.js";
import * as format from "./format.js";

const FIELDS = ["symbol", "weight", "quantity", "time", "price", "lower", "upper", "coveredCount", "maturedCount"];
const HEADINGS = {
  symbol: "Symbol", price: "Price", lower: "Lower", upper: "Upper",
  coverage: "Coverage", weight: "Weight", quantity: "Position", time: "Last step",
};
const ROW_HEIGHT = 26; // px, as in dashboard.css
const DAY = 86_400_000;
const collator = new Intl.Collator("en", { numeric: true });

export function parseRow(values) {
  const row = {};
  values.forEach((value, index) => (row[FIELDS[index]] = value));
  row.coverage = row.maturedCount ? row.coveredCount / row.maturedCount : null;
  return row;
}

// True if coverage is more than three binomial standard errors below the confidence level.
export function isUnderCovered({ coveredCount, maturedCount }, { confidence, horizon }) {
  const variance = maturedCount * confidence * (1 - confidence) * horizon; // outcomes overlap
  return maturedCount >= 20 && coveredCount < maturedCount * confidence - 3 * Math.sqrt(variance);
}

// JSON has null for an infinite bound.
export function formatBounds({ lower, upper }, { differences }) {
  const formatBound = differences ? format.formatDifference : format.formatReturn;
  return [lower === null ? "-∞" : formatBound(lower), upper === null ? "+∞" : formatBound(upper)];
}

export class SymbolTable {
  #viewport = document.querySelector("#symbols .scroll");
  #filter = document.querySelector("#symbols input");
  #sortField = "symbol";
  #sortSign = 1;
  #snapshot;
  #rows = [];
  selectedSymbol;

  constructor(selectSymbol) {
    for (const [field, heading] of Object.entries(HEADINGS)) this.#addHeading(field, heading);
    this.#viewport.addEventListener("scroll", () => this.renderVisibleRows());
    new ResizeObserver(() => this.renderVisibleRows()).observe(this.#viewport);
    this.#filter.addEventListener("input", () => this.#resetView());
    document.addEventListener("keydown", (event) => {
      const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (event.key === "/" && event.target !== this.#filter) this.#filter.select();
      else if (!this.#rows.length) return;
      else if (event.key === "Enter" && event.target === this.#filter) selectSymbol(this.#rows[0].symbol);
      else if (offset) selectSymbol(this.#scrollToNeighbour(offset));
      else return;
      event.preventDefault();
    });
  }

  #addHeading(field, heading) {
    const cell = document.querySelector("#symbols thead tr").appendChild(document.createElement("th"));
    cell.appendChild(document.createElement("button")).textContent = heading;
    if (field === this.#sortField) cell.ariaSort = "ascending";
    cell.addEventListener("click", () => {
      this.#sortSign = field === this.#sortField ? -this.#sortSign : 1;
      this.#sortField = field;
      for (const other of cell.parentElement.cells) other.ariaSort = null;
      cell.ariaSort = this.#sortSign > 0 ? "ascending" : "descending";
      this.#resetView();
    });
  }

  #resetView() {
    this.#viewport.scrollTop = 0;
    if (this.#snapshot) this.update(this.#snapshot);
  }

  #scrollToNeighbour(offset) {
    const current = this.#rows.findIndex((row) => row.symbol === this.selectedSymbol);
    const index = Math.min(Math.max(current + offset, 0), this.#rows.length - 1);
    const { scrollTop, clientHeight } = this.#viewport;
    const minScrollTop = (index + 3) * ROW_HEIGHT - clientHeight;
    this.#viewport.scrollTop = Math.min(Math.max(scrollTop, minScrollTop), index * ROW_HEIGHT);
    return this.#rows[index].symbol;
  }

  #compareRows(first, second) {
    const [a, b] = [first[this.#sortField], second[this.#sortField]];
    if (this.#sortField === "symbol") return this.#sortSign * collator.compare(a, b);
    return (a == null) - (b == null) || this.#sortSign * (a - b) || 0; // missing values go last
  }

  get firstSymbol() {
    return this.#rows[0]?.symbol;
  }

  update(snapshot) {
    const query = this.#filter.value.trim().toLowerCase();
    this.#snapshot = snapshot;
    this.#rows = snapshot.rows
      .filter((row) => row.symbol.toLowerCase().includes(query))
      .sort((first, second) => this.#compareRows(first, second));
    const count = `${query ? `${format.formatCount(this.#rows.length)} of ` : ""}${format.formatCount(snapshot.rows.length)}`;
    const level = format.formatLevel(snapshot.confidence);
    setText("#symbols small", `${count} · ${level} intervals over ${format.pluralise(snapshot.horizon, "step")}`);
    this.renderVisibleRows();
  }

  renderVisibleRows() {
    const visibleCount = Math.max(Math.floor(this.#viewport.clientHeight / ROW_HEIGHT) - 1, 1);
    const hiddenCount = Math.max(this.#rows.length - visibleCount, 0);
    document.querySelector("#scroll-extent").style.height = `calc(100% + ${hiddenCount * ROW_HEIGHT}px)`;
    const start = Math.min(Math.round(this.#viewport.scrollTop / ROW_HEIGHT), hiddenCount);
    const rows = this.#rows.slice(start, start + visibleCount).map((row) => this.#formatRow(row));
    renderRows(this.#viewport.querySelector("tbody"), rows, this.selectedSymbol);
  }

  #formatRow(row) {
    const coverage = {
      text: format.formatPercent(row.coverage),
      title: row.maturedCount ? `${row.coveredCount} of ${row.maturedCount}` : "",
      className: isUnderCovered(row, this.#snapshot) ? "bad" : "",
    };
    const cells = [
      row.symbol, format.formatPrice(row.price), ...formatBounds(row, this.#snapshot), coverage,
      format.formatWeight(row.weight), format.formatQuantity(row.quantity), this.#formatStepTime(row),
    ];
    return { symbol: row.symbol, cells };
  }

  #formatStepTime({ time }) {
    if (time === undefined) return { text: "no interval", className: "muted" };
    const title = format.formatTime(time);
    const showsDate = time % DAY === 0 || this.#snapshot.time - time >= DAY;
    return { text: showsDate ? title.slice(0, 10) : title.slice(11), title, className: "muted" };
  }
}
