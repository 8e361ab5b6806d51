"use strict";

const riskFigures = readJson("risk-data");
const riskPicker = document.getElementById("risk-picker");
const riskSpan = document.getElementById("risk-span");

function showRiskPair() {
  const index = riskPicker.selectedIndex;
  document.querySelectorAll(".risk-panel").forEach((panel, i) => (panel.hidden = i !== index));
  const { data, layout } = structuredClone(riskFigures[index]); // plotly writes its axis ranges into the layout
  // Earlier points are removed, and not just out of view, so that the y axis fits the rest.
  const start = data[1].x.slice(-Number(riskSpan.value))[0];
  for (const trace of data) {
    trace.y = trace.y.filter((_, i) => trace.x[i] >= start);
    trace.x = trace.x.filter((time) => time >= start);
  }
  drawFigure("pnl", { data, layout });
}

for (const picker of [riskPicker, riskSpan]) picker.addEventListener("change", showRiskPair);
showRiskPair();
