// Rows as a CSV file.

// A spreadsheet would run text that starts like a formula, so that gets an apostrophe.
function csvCell(value) {
  if (typeof value === "number") return Number.isNaN(value) ? "" : shortest(value);
  const text = /^[=+\-@\t\r]/.test(value) && Number.isNaN(Number(value)) ? `'${value}` : value;
  return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

// Without the digits that a float32 gains as a double.
function shortest(value) {
  if (Number.isInteger(value) || Math.fround(value) !== value) return String(value);
  return String(
    [6, 7, 8, 9]
      .map((digits) => Number(value.toPrecision(digits)))
      .find((short) => Math.fround(short) === value),
  );
}

function downloadRows(panel, rows) {
  const { data, features } = panel;
  // The page holds coordinates to seven digits of the map's width.
  const decimals = Math.max(0, Math.min(100, 6 - Math.floor(Math.log10(data.half))));
  const columns = [
    ...panel.rows.columns,
    ...data.points.slice(0, data.dimensions).map((axis, k) => ({
      name: `tsne_${k + 1}`,
      value: (row) => Number((data.centre[k] + data.half * axis[row]).toFixed(decimals)),
    })),
    ...(features?.names ?? []).map((name, j) => ({ name, value: (row) => featureValue(features, row, j) })),
  ];
  const line = (cells) => `${cells.map(csvCell).join(",")}\r\n`;
  const lines = Array.from(rows, (row) => line(columns.map(({ value }) => value(row))));
  const file = new Blob(["\ufeff", line(columns.map(({ name }) => name))].concat(lines), {
    type: "text/csv",
  });
  const href = URL.createObjectURL(file);
  element("a", { href, download: "rows.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
