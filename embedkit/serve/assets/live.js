// The live page. Each answer holds all that is shown, so a reload or a lost connection needs no catching up.

const POLL_MILLISECONDS = 500;
const PATIENCE_MILLISECONDS = 10000;
const MOST_NAMES = 30;
const HIGHEST_SHARED_SCORE = 1e4; // or one wild reading would flatten the lines of all units
const COLORS = { reference: "#d0d0d0", calm: "#1f77b4", alarm: "#d62728", limit: "#667085" };

const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const keyOf = (id) => String(id ?? "");
const nameOf = (id) => (id === null ? "the stream" : String(id));

let reference = null; // the grey map, and how coordinates are scaled to [-1, 1]
let map = null;
let live = null; // the latest answer
let picked = null; // the key of the unit that is followed
let isPressed = false;
let wake = () => {};

const alarmTable = new Table(byId("alarms"), { onPick: (i) => pick(keyOf(live.events[i].id)) });
const unitTable = new Table(byId("units"), { onPick: (slot) => pick(keyOf(live.units.ids[slot])) });

async function get(path) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

function pick(key) {
  picked = key;
  wake();
}

function useMap({ key, points }) {
  if (reference && reference.axes.length !== points.length) location.reload();
  const bounds = points.map((axis) => axis.reduce(([low, high], x) => [Math.min(low, x), Math.max(high, x)], [Infinity, -Infinity]));
  const half = 0.55 * Math.max(...bounds.map(([low, high]) => high - low)) || 1;
  const scaled = (axes) => axes.map((axis, k) => axis.map((x) => (x - (bounds[k][0] + bounds[k][1]) / 2) / half));
  reference = { key, scaled, axes: scaled(points) };
  map ??= new MapPlot(byId("map"), {
    is3d: points.length === 3,
    count: points[0].length,
    onHover: (slot) => (slot === null ? tooltip.hide() : tooltip.show(unitColumns().map(({ name, value }) => [name, value(slot)]))),
    onClick: (slot) => pick(slot === null ? null : keyOf(live.units.ids[slot])),
  });
}

function drawMap() {
  const { ids, points, alarms, trails } = live.units;
  const places = reference.scaled(points);
  const slots = ids.map((_, slot) => slot);
  const chosen = slots.filter((slot) => keyOf(ids[slot]) === picked);
  const [alarmed, calm] = [true, false].map((state) => slots.filter((slot) => alarms[slot] === state));
  const dots = (rows, style) => ({ kind: "dots", axes: places.map((axis) => rows.map((slot) => axis[slot])), rows, ...style });
  const lines = (rows, style) => {
    const paths = rows.filter((slot) => slot in trails).map((slot) => reference.scaled(trails[slot]));
    return { kind: "lines", axes: places.map((_, k) => paths.flatMap((path) => [...path[k], null])), ...style };
  };
  const faint = chosen.length ? 0.15 : 0.45;
  const layers = [
    { kind: "dots", axes: reference.axes, color: COLORS.reference, size: 4, opacity: 0.8 },
    lines(calm, { color: COLORS.calm, size: 1, opacity: faint }),
    lines(alarmed, { color: COLORS.alarm, size: 1.5, opacity: faint }),
    lines(chosen, { color: RING_COLOR, size: 1.5 }),
    dots(calm, { color: COLORS.calm, size: 10, outline: "white" }),
    dots(chosen, { kind: "rings", size: 12 }),
    dots(chosen, { color: COLORS.calm, size: 12 }),
    dots(alarmed, { color: COLORS.alarm, size: 13, outline: "white" }),
  ];
  const named = [...new Set([...chosen, ...alarmed, ...(ids.length <= MOST_NAMES ? calm : [])])].slice(0, MOST_NAMES);
  const names = named.filter((slot) => ids[slot] !== null);
  return map.draw(layers, names.map((slot) => ({ text: nameOf(ids[slot]), at: places.map((axis) => axis[slot]), above: true })));
}

// Plotly shows dates as they are in UTC, so those with a zone are moved to the viewer's.
function onAxis(seconds) {
  if (!live.time_kind?.startsWith("dates")) return seconds;
  const isZoned = live.time_kind === "dates with a time zone";
  return 1000 * (seconds - (isZoned ? 60 * new Date(1000 * seconds).getTimezoneOffset() : 0));
}

function drawChart() {
  const { ids, series } = live.units;
  const slots = Object.keys(series);
  const line = (slot, y, color, width) => {
    const name = plainText(nameOf(ids[slot]));
    const { time } = series[slot];
    const x = time.map((seconds) => (seconds > time.at(-1) ? null : onAxis(seconds))); // not a wrong time far ahead
    return { x, y, name, mode: "lines", line: { color, width }, hoverinfo: "name+x+y" };
  };
  const whileAlarmed = ({ score, alarm }) => score.map((value, i) => (alarm[i] || alarm[i - 1] ? value : null));
  const traces = [
    ...slots.map((slot) => ({ ...line(slot, series[slot].score, COLORS.calm, 1), opacity: slots.length > 1 ? 0.45 : 1 })),
    ...slots.map((slot) => line(slot, whileAlarmed(series[slot]), COLORS.alarm, 2)),
  ];
  const peak = Math.max(2, ...slots.map((slot) => Math.max(...series[slot].score)));
  const highest = slots.length > 1 ? Math.min(peak, HIGHEST_SHARED_SCORE) : peak;
  const type = live.time_kind?.startsWith("dates") ? "date" : "linear";
  const alarmed = slots.filter((slot) => ids[slot] !== null && series[slot].alarm.at(-1));
  const label = (text, y) => ({ text, y: Math.log10(Math.min(y, highest)), x: 1, xref: "paper", xanchor: "right", yanchor: "bottom", showarrow: false });
  const layout = {
    annotations: [{ ...label("limit", 1), x: 0, xanchor: "left" }, ...alarmed.map((slot) => label(plainText(ids[slot]), series[slot].score.at(-1)))],
    height: byId("chart").clientHeight,
    width: byId("chart").clientWidth,
    margin: { l: 40, r: 8, t: 4, b: 36 },
    showlegend: false,
    font: { family: "system-ui, sans-serif", size: 11 },
    xaxis: { type, fixedrange: true, zeroline: false, title: { text: live.time_kind ? "" : "reading" } },
    yaxis: { type: "log", fixedrange: true, range: [-0.9, Math.log10(2 * highest)], dtick: highest < 1e6 ? 1 : undefined },
    shapes: [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: COLORS.limit, width: 1, dash: "dot" } }],
  };
  const whose = slots.length === 1 ? ` of ${nameOf(ids[slots[0]])}` : slots.length < ids.length ? ` of the ${slots.length} highest units` : "";
  byId("chart-title").textContent = `Alarm score${whose}`;
  return Plotly.react(byId("chart"), traces, layout, { displayModeBar: false });
}

function unitColumns() {
  const { ids, scores, alarms, causes, missing } = live.units;
  return [
    { name: "unit", value: (slot) => nameOf(ids[slot]) },
    { name: "state", value: (slot) => (alarms[slot] ? "alarm" : "calm") },
    { name: "alarm score", value: (slot) => Number(scores[slot].toPrecision(3)) },
    { name: "cause", value: (slot) => (alarms[slot] ? keyOf(causes[slot]) : "") },
    { name: "missing", value: (slot) => keyOf(missing[slot]) },
  ];
}

function drawTables() {
  const { events, units } = live;
  const columns = [
    { name: "unit", value: (i) => nameOf(events[i].id) },
    { name: "cause", value: (i) => events[i].columns.join(", ") },
    { name: "kind", value: (i) => events[i].kind },
    { name: "cleared", value: (i) => events[i].end ?? "still open" },
    { name: "opened", value: (i) => events[i].start },
    { name: "peak", value: (i) => Number(events[i].peak?.toPrecision(3)) },
  ];
  alarmTable.show({ count: events.length, columns }, { keep: true });
  unitTable.show({ count: units.ids.length, columns: unitColumns() }, { keep: true });
  const slot = units.ids.findIndex((id) => keyOf(id) === picked);
  unitTable.mark(slot < 0 ? null : slot);
  byId("alarms-title").textContent = events.length ? "Alarms" : "No alarms so far";
}

function showStatus() {
  const counts = [formatCount(live.n_rows, "row"), formatCount(live.n_units, "unit")];
  if (live.n_bad) counts.push(formatCount(live.n_bad, "bad row"));
  if (live.n_skipped) counts.push(`${formatCount(live.n_skipped)} skipped as late`);
  if (!live.n_rows) counts.push("waiting for rows: POST them to /place, or pipe them in");
  const alerts = [...(live.n_alarms ? [formatCount(live.n_alarms, "open alarm")] : []), ...live.problems];
  byId("status").replaceChildren(counts.join(" · "), ...alerts.map((text) => element("span", { className: "alert" }, ` · ${text}`)));
  byId("title").textContent = live.model;
  document.title = `${live.n_alarms ? `(${live.n_alarms}) ` : ""}${live.model}: embedkit live`;
}

async function refresh() {
  try {
    const answer = await get(picked === null ? "live" : `live?picked=${encodeURIComponent(picked)}`);
    if (answer.map !== reference?.key) useMap(await get("live/map"));
    if (isPressed) return; // a row that is replaced under the pointer would lose its click
    live = answer;
  } catch (error) {
    const warning = `No connection (${error.message}). What is shown is out of date; trying again.`;
    byId("status").replaceChildren(element("span", { className: "alert" }, warning));
    return;
  }
  showStatus();
  drawTables();
  await Promise.all([drawMap(), drawChart()]);
  document.body.dataset.ready = "true";
}

addEventListener("pointerdown", () => (isPressed = true), true);
for (const type of ["pointerup", "pointercancel", "blur", "contextmenu"]) addEventListener(type, () => (isPressed = false), true);
const keys = [["reference", "the model's map"], ["calm", "a unit and its trail"], ["alarm", "in alarm"]];
byId("legend").append(...keys.map(([color, text]) => element("span", {}, swatch(COLORS[color]), text)));

for (;;) {
  await refresh().catch(reportError);
  await new Promise((resolve) => setTimeout((wake = resolve), POLL_MILLISECONDS));
}
