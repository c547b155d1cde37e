// The lists that the table can show: those of pages/findings.py, and all rows.

function listsOf({ data: { findings }, rows }) {
  // That nothing was found is worth saying too.
  const isNothingFound = findings.length && findings.every((finding) => !finding.rows.length);
  const summary = isNothingFound ? findings[0].summary : `${formatCount(rows.count, "row")}.`;
  return [...findings, { name: "All rows", summary, rows: countTo(rows.count) }];
}

// Which row it is, then what the list knows about it, then everything else.
function columnsOfList({ rows }, list) {
  const own = (list.columns ?? []).map((column) => columnOf(column.name, column));
  if (list.selects) return own;
  const important = (list.leading ?? []).map((name) => rows.named(name)).filter(Boolean);
  const isShownAlready = (column) =>
    rows.leading.includes(column) || own.some(({ name }) => name === column.name);
  const rest = [...new Set([...important, ...rows.columns])].filter((column) => !isShownAlready(column));
  const byEntry = ({ name, value, rank }) => ({
    name,
    value: (i) => value(list.rows[i]),
    rank: rank && ((i) => rank(list.rows[i])),
  });
  return [...rows.leading.map(byEntry), ...own, ...rest.map(byEntry)];
}

// The rows that some entries stand for. An entry for a group stands for all its rows.
function rowsOfEntries({ rows }, list, entries) {
  if (!list.selects) return Array.from(entries, (i) => list.rows[i]);
  const { value } = rows.named(list.selects);
  const values = new Set(Array.from(entries, (i) => value(list.rows[i])));
  return rowsWhere(rows.count, (row) => values.has(value(row)));
}

// Undefined if the list has no entry for the row. A list of changes answers for the row's unit, or with null.
function entryOfRow({ paths }, list, row) {
  if (list.selects) return undefined;
  const exact = list.rows.indexOf(row);
  if (exact >= 0) return exact;
  if (!list.of_units) return undefined;
  const ofUnit = list.rows.findIndex((other) => paths.unitOf(other) === paths.unitOf(row));
  return ofUnit < 0 ? null : ofUnit;
}
