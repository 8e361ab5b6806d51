// The selected symbol's price and return. Each interval is drawn at the step that it predicts.

import { setText } from "./dom.js";
import * as format from "./format.js";

const MARGIN = { left: 12, right: 72, top: 8, bottom: 22 }; // px
const PANEL_GAP = 20;
const MIN_STEP_COUNT = 30;
const svg = document.querySelector("#plot svg");
let latestArguments, pointerX;

function addShape(name, attributes, text = "") {
  const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, name));
  for (const [key, value] of Object.entries(attributes)) shape.setAttribute(key, value);
  shape.textContent = text;
}

// Returns the function from a value to its y, and draws the grid lines.
function drawAxis(values, top, bottom, right, formatValue) {
  const finite = values.filter(Number.isFinite);
  const [min, max] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 0];
  const padding = (max - min) * 0.05 || Math.abs(max) * 0.01 || 0.01;
  const [low, high] = [min - padding, max + padding];
  const toY = (value) => bottom - (bottom - top) * Math.min(Math.max((value - low) / (high - low), 0), 1);
  const minSpacing = (high - low) / Math.max((bottom - top) / 26, 2);
  const magnitude = 10 ** Math.floor(Math.log10(minSpacing));
  const spacing = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minSpacing);
  for (let index = 0; index <= (high - low) / spacing; index++) {
    const value = (Math.ceil(low / spacing) + index) * spacing;
    if (value > high) break;
    addShape("path", { class: "grid", d: `M${MARGIN.left},${toY(value)}H${right}` });
    addShape("text", { x: right + 6, y: toY(value) }, formatValue(value));
  }
  return toY;
}

function drawPanel(points, bands, { top, bottom, right, toX, formatValue, isPrice }) {
  const values = [...points.map((point) => point.value), ...bands.flatMap((band) => [band.lower, band.upper])];
  const toY = drawAxis(values, top, bottom, right, formatValue);
  const toPoint = (index, value) => `${toX(index).toFixed(1)},${toY(value).toFixed(1)}`;
  const traceEdge = (name) => bands.flatMap((band) => [-0.5, 0.5].map((offset) => toPoint(band.index + offset, band[name])));
  addShape("polygon", { class: "band", points: [...traceEdge("upper"), ...traceEdge("lower").reverse()].join(" ") });
  if (isPrice) {
    addShape("polyline", { class: "price", points: points.map(({ index, value }) => toPoint(index, value)).join(" ") });
  } else {
    addShape("path", { class: "return", d: points.map(({ index, value }) => `M${toPoint(index, 0)}V${toY(value)}`).join("") });
  }
  for (const { index, value, covered } of points) {
    if (covered === false) addShape("circle", { class: "miss", cx: toX(index), cy: toY(value), r: 2.2 });
  }
}

function drawTimeAxis(steps, toX, y) {
  const isIntraday = steps.at(-1).time - steps[0].time < 2 * 86_400_000;
  const stride = Math.ceil(110 / (toX(1) - toX(0)));
  for (let index = steps.length - 1; index >= 0 && (toX(index) > 40 || index === steps.length - 1); index -= stride) {
    const text = format.formatTime(steps[index].time);
    addShape("text", { x: Math.max(toX(index), 40), y, "text-anchor": "middle" }, isIntraday ? text.slice(11) : text.slice(0, 10));
  }
}

export function drawChart(records, snapshot) {
  latestArguments = [records, snapshot];
  svg.replaceChildren();
  setText("#readout", "");
  const { width, height } = svg.getBoundingClientRect();
  if (!records.length) {
    addShape("text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, "No interval since the service started");
    return;
  }
  const steps = records.map(([time, price, lower, upper, change, covered], index) => (
    { index, time, price, lower: lower ?? -Infinity, upper: upper ?? Infinity, change, covered }
  ));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const stepWidth = (right - MARGIN.left) / (Math.max(steps.length, MIN_STEP_COUNT) + snapshot.horizon);
  const toX = (index) => MARGIN.left + (index + 0.5) * stepWidth;
  const splitY = MARGIN.top + 0.62 * (bottom - MARGIN.top);
  const formatChange = snapshot.differences ? format.formatDifference : format.formatReturn;
  const toPrice = (price, change) => (snapshot.differences ? price + change : price * (1 + change));
  const buildBands = (convert) => steps.map(({ index, price, lower, upper }) => (
    { index: index + snapshot.horizon, lower: convert(price, lower), upper: convert(price, upper) }
  ));
  drawPanel(steps.map((step) => ({ ...step, value: step.price })), buildBands(toPrice), {
    top: MARGIN.top, bottom: splitY, right, toX, formatValue: format.formatAxisValue, isPrice: true,
  });
  const changes = steps.filter((step) => step.change !== null).map((step) => ({ ...step, value: step.change }));
  drawPanel(changes, buildBands((_, change) => change), {
    top: splitY + PANEL_GAP, bottom, right, toX, formatValue: formatChange, isPrice: false,
  });
  addShape("text", { x: MARGIN.left, y: splitY + PANEL_GAP / 2 }, snapshot.differences ? "Difference" : "Return");
  drawTimeAxis(steps, toX, height - 9);
  const hovered = steps[Math.floor((pointerX - MARGIN.left) / stepWidth)];
  if (hovered) {
    addShape("path", { class: "cursor", d: `M${toX(hovered.index)},${MARGIN.top}V${bottom}` });
    const { time, price, change } = hovered;
    setText("#readout", `${format.formatTime(time)} · ${format.formatPrice(price)} · ${formatChange(change)}`);
  }
}

function redrawChart() {
  if (latestArguments) drawChart(...latestArguments);
}

new ResizeObserver(redrawChart).observe(svg.parentElement);
for (const type of ["pointermove", "pointerleave"]) {
  svg.addEventListener(type, (event) => {
    pointerX = type === "pointermove" ? event.clientX - svg.getBoundingClientRect().left : undefined;
    redrawChart();
  });
}
