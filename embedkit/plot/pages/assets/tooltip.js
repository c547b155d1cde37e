// What is known about the row under the pointer.

const THUMBNAIL_PIXELS = 112;
const tooltip = document.getElementById("tooltip");
const pointer = { x: 0, y: 0 };

// Strings among the children become text nodes, so users' text is never parsed.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function thumbnail({ count, width, height, tiles, sheets }, row) {
  const index = row % count;
  const zoom = THUMBNAIL_PIXELS / Math.max(width, height);
  const [w, h] = [Math.round(width * zoom), Math.round(height * zoom)];
  const node = element("div", { className: "thumbnail" });
  Object.assign(node.style, {
    width: `${w}px`,
    height: `${h}px`,
    backgroundImage: `url(${sheets[Math.floor(index / tiles ** 2)]})`,
    backgroundSize: `${w * tiles}px ${h * tiles}px`,
    backgroundPosition: `${-w * (index % tiles)}px ${-h * (Math.floor(index / tiles) % tiles)}px`,
  });
  return node;
}

function cell(column, row) {
  if (column.labels) return column.labels[entry(column.codes, row)];
  const value = entry(column.numbers, row);
  return Number.isNaN(value) ? "" : String(Number(value.toPrecision(column.digits)));
}

function showTooltip({ time, hover, thumbnails }, row) {
  const unit = time && entry(time.unit, row);
  const lines = time
    ? [time.ids ? ["id", time.ids[unit]] : ["row", time.units > 1 ? unit : row], ["time", time.labels[time.frame[row]]]]
    : [["row", row]];
  lines.push(...hover.map((column) => [column.name, cell(column, row)]));
  tooltip.replaceChildren(
    ...(thumbnails ? [thumbnail(thumbnails, row)] : []),
    ...lines.map(([name, value]) => element("div", {}, element("span", {}, name), String(value))),
  );
  tooltip.hidden = false;
  moveTooltip();
}

function hideTooltip() {
  tooltip.hidden = true;
}

function moveTooltip() {
  const fit = (at, size, room) => (at + 14 + size < room ? at + 14 : Math.max(0, at - 14 - size));
  tooltip.style.left = `${fit(pointer.x, tooltip.offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${fit(pointer.y, tooltip.offsetHeight, innerHeight)}px`;
}

addEventListener("pointermove", (event) => {
  [pointer.x, pointer.y] = [event.clientX, event.clientY];
  if (!tooltip.hidden) moveTooltip();
});
