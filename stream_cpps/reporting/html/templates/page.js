"use strict";

// Times become UTC text, since plotly would show a number in the browser's time zone.
function decodeArray(_, value) {
  if (!value?.packed) return value;
  const { buffer } = Uint8Array.from(atob(value.bytes), (c) => c.charCodeAt(0));
  const numbers = Array.from(value.packed === "f4" ? new Float32Array(buffer) : new Float64Array(buffer));
  return value.packed === "time" ? numbers.map((ms) => new Date(ms).toISOString().slice(0, -1)) : numbers;
}

const readJson = (id) => JSON.parse(document.getElementById(id).textContent, decodeArray);
const { figures, palette } = readJson("page-data");

function drawFigure(id, { data, layout }) {
  const axis = { gridcolor: "#edf0f3", zerolinecolor: "#d5dae1", automargin: true, ticklabelstandoff: 4 };
  const theme = {
    colorway: palette,
    font: { family: "system-ui, sans-serif", size: 12, color: "#5d6877" },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: "#fff", bordercolor: "#d5dae1", font: { color: "#18212e" } },
    // On a touch screen, a drag should scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, title: { font: { size: 12 } } },
    yaxis: { ...axis, title: { standoff: 8, font: { size: 12 } } },
  };
  const config = { responsive: true, displayModeBar: false };
  return Plotly.newPlot(id, data, { template: { layout: theme }, ...layout }, config);
}

for (const [id, figure] of Object.entries(figures)) drawFigure(id, figure);
