// The card under the table: about the pinned row or unit, or about what sets the selection apart.

const SHOWN_EFFECTS = 6;
const SHOWN_EPISODES = 30;
const NEIGHBOR_FIELDS = 3;

const heading = (text) => element("h3", {}, text);
const link = (onclick, ...content) => element("button", { className: "link", onclick }, ...content);
const listing = (lines) =>
  element(
    "table",
    {},
    ...lines.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)))),
  );

// The card's parts, or none if nothing is in focus.
function cardOf(panel) {
  const { focus, paths } = panel;
  const titled = (title, close, parts) => {
    const button = element("button", { onclick: close, title: "Escape clears everything" }, "Clear");
    return [element("div", { className: "bar" }, element("h2", {}, title), button), ...parts.filter(Boolean)];
  };
  if (focus.pinned !== null) {
    const close = () => (focus.selection?.isSearch ? focus.clear() : focus.pin(null));
    return titled(
      panel.rows.title(focus.pinned),
      close,
      paths ? aboutUnit(panel, focus.pinned) : aboutRow(panel, focus.pinned),
    );
  }
  if (!focus.selection?.rows.length) return [];
  return titled(
    `What sets ${focus.selection.rows.length === 1 ? "this row" : `these ${formatCount(focus.selection.rows.length, "row")}`} apart`,
    () => focus.clear(),
    aboutSelection(panel),
  );
}

function fieldsOf({ rows }, row) {
  const columns = rows.columns.filter((column) => !rows.leading.includes(column));
  return element("div", { className: "fields" }, ...rows.fields(row, columns).map(field));
}

function aboutRow(panel, row) {
  const { rows, heading: title } = neighborsOf(panel.data, row);
  const others = panel.referenceRows ?? panel.rows;
  const lines = rows.map((other) => {
    const name = others.title(other);
    const columns = others.columns.filter(
      (column) => column.name === panel.colorColumn.name || others !== panel.rows,
    );
    const fields = others
      .fields(
        other,
        columns.filter((column) => !others.leading.includes(column)),
      )
      .slice(0, NEIGHBOR_FIELDS);
    return [others === panel.rows ? link(() => panel.focus.pin(other), name) : name, ...fields.map(field)];
  });
  return [panel.rows.thumbnail(row, 72), fieldsOf(panel, row), heading(title), listing(lines)];
}

function aboutUnit(panel, row) {
  const { paths, rows, focus } = panel;
  const path = paths.of(row);
  const time = (reading) => formatCell(rows.named(paths.timeName).value(reading));
  const span = (first, last) => (first === last ? time(first) : `${time(first)} to ${time(last)}`);
  const parts = [rows.thumbnail(row, 72)];
  if (path.length)
    parts.push(
      element(
        "p",
        {},
        `This unit has ${formatCount(path.length, "reading")}, ${span(path[0], path.at(-1))}.`,
      ),
    );
  const column = paths.hasStates ? rows.named("state") : panel.colorColumn;
  const { legend, colors, codes } = column.coloring;
  if (legend) {
    const episodes = paths.episodes(path, (reading) => entry(codes, reading));
    const lines = episodes
      .slice(0, SHOWN_EPISODES)
      .map(({ first, last }) => [
        link(
          () => focus.pin(first),
          swatch(colors[entry(codes, first)]),
          `${column.name} ${formatCell(column.value(first)) || "(missing)"}`,
        ),
        span(first, last),
      ]);
    parts.push(
      Object.assign(listing(lines), { className: "episodes" }),
      episodes.length > SHOWN_EPISODES &&
        element("p", {}, `and ${formatCount(episodes.length - SHOWN_EPISODES)} more`),
    );
  }
  return [...parts, heading("This reading"), fieldsOf(panel, row)];
}

function aboutSelection(panel) {
  const { selection } = panel.focus;
  if (selection.rows.length === panel.rows.count)
    return [element("p", {}, "No other rows are left to compare them with.")];
  const { features, rows } = panel;
  // Kept, because a wide table takes a moment and the card is drawn again after every pin.
  selection.features ??= features && explainFeatures(features, selection.mask);
  // An id tells nothing, and neither does the column that the rows were chosen by.
  const isTelling = ({ coloring, name }) =>
    coloring && name !== selection.column && (panel.paths || name !== panel.data.key);
  const columns = explainColumns(rows.columns.filter(isTelling), selection.mask);
  const parts = [];
  if (features)
    parts.push(
      heading("Features: effect size, and mean against the rest"),
      effectsOf(panel, selection.features ?? []),
    );
  if (columns.length)
    parts.push(
      heading(features ? "Columns" : "Columns: effect size, and value against the rest"),
      effectsOf(panel, columns),
    );
  if (!features)
    parts.push(
      element(
        "p",
        {},
        "This page holds no feature values. To compare those too, make it with --plot-features, or features= in Python.",
      ),
    );
  return parts;
}

function effectsOf(panel, effects) {
  const shown = effects.slice(0, SHOWN_EFFECTS);
  const lines = shown.map(({ name, column, feature, isShare, effect, mean, meanAgainst }) => {
    const colorBy = () => panel.colorBy(column ?? featureColumn(panel.features, feature, panel.scaleColors));
    const direction = effect > 0 ? "higher" : "lower";
    const bar = element("span", {
      className: `effect ${direction}`,
      style: `width: ${40 * Math.abs(effect / shown[0].effect)}px`,
    });
    const format = (value) => (isShare ? `${Math.round(100 * value)}%` : formatNumber(value));
    return [
      element(
        "span",
        {},
        Object.assign(link(colorBy, name), { title: "Colour the map by this" }),
        isShare ? "" : ` ${direction}`,
      ),
      element("span", {}, bar, Math.abs(effect).toFixed(2)),
      `${format(mean)} against ${format(meanAgainst)}`,
    ];
  });
  return Object.assign(listing(lines), { className: "effects" });
}
