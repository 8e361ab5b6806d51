"use strict";

const series = readJson("series-data").flatMap(({ series, style }) => series.map((s) => ({ ...s, style })));
const picker = document.getElementById("picker");

function drawSymbol(s) {
  // An infinite bound is drawn at the edge of the plot.
  const finite = [s.lower, s.upper, s.low, s.high].flat().filter(Number.isFinite);
  const [bottom, top] = [Math.min(...finite), Math.max(...finite)];
  const clipBound = (values) => ({
    x: s.time,
    y: values.map((value) => Math.min(Math.max(value, bottom), top)),
    ...(values.some(Number.isFinite) ? {} : { line: { width: 0 } }),
  });
  const interleaveExtremes = (prefix) => ({
    x: s.time.flatMap((time) => [time, time]),
    y: s[`${prefix}low`].flatMap((low, i) => [low, s[`${prefix}high`][i]]),
  });
  const misses = interleaveExtremes("miss_");
  const isMiss = (_, i) => !Number.isNaN(misses.y[i]);
  const points = {
    lower: clipBound(s.lower),
    upper: clipBound(s.upper),
    returns: interleaveExtremes(""),
    exceptions: { x: misses.x.filter(isMiss), y: misses.y.filter(isMiss) },
    alarms: { x: s.alarm_time, y: s.alarm_time.map(() => top + 0.06 * (top - bottom)), text: s.alarm_text },
    coverage: interleaveExtremes("coverage_"),
    alpha: interleaveExtremes("alpha_"),
  };
  const { traces, layout } = structuredClone(s.style); // plotly writes its axis ranges into the layout
  layout.xaxis.range = [s.time[0], s.time.at(-1)];
  document.getElementById("downsampled").hidden = s.steps === 1;
  document.getElementById("steps").textContent = s.steps.toLocaleString("en");
  drawFigure("symbol", { data: Object.entries(traces).map(([name, trace]) => ({ ...trace, ...points[name] })), layout });
}

picker.addEventListener("change", () => drawSymbol(series[picker.selectedIndex]));
drawSymbol(series[picker.selectedIndex]);
