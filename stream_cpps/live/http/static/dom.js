// Updates in place, so that a click, a tooltip or selected text survives a refresh.
// Data reaches the page only as textContent, never as markup.

export function setText(target, text) {
  const element = typeof target === "string" ? document.querySelector(target) : target;
  if (element.textContent !== text) element.textContent = text;
}

// A row is {symbol, cells}, and a cell is its text or {text, className, title, bar}.
export function renderRows(body, rows, selectedSymbol) {
  while (body.rows.length > rows.length) body.deleteRow(-1);
  rows.forEach(({ symbol, cells }, rowIndex) => {
    const row = body.rows[rowIndex] ?? body.insertRow();
    if (symbol) row.dataset.symbol = symbol;
    else delete row.dataset.symbol;
    row.ariaCurrent = String(symbol === selectedSymbol);
    cells.forEach((content, index) => {
      const { text = "", className = "", title = text, bar } =
        typeof content === "string" ? { text: content } : content;
      const cell = row.cells[index] ?? row.insertCell();
      setText(cell, text);
      cell.className = className;
      cell.title = title;
      cell.style.setProperty("--start", bar ? `${100 * bar[0]}%` : "");
      cell.style.setProperty("--end", bar ? `${100 * bar[1]}%` : "");
    });
  });
}
