// Elements and numbers as a reader sees them.

// Strings among the children become text nodes, so users' text is never parsed.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

// A number as it was typed if that is short, and otherwise to four digits or its whole part.
function formatNumber(value) {
  if (Number.isNaN(value)) return "";
  if (String(value).length <= 8 || Number.isSafeInteger(value)) return String(value);
  const size = Math.abs(value);
  return size >= 1000 && size < 1e15 ? value.toFixed(0) : String(Number(value.toPrecision(4)));
}

function formatCell(value) {
  return typeof value === "number" ? formatNumber(value) : (value ?? "");
}

function formatCount(count, thing) {
  return count.toLocaleString("en") + (thing ? ` ${thing}${count === 1 ? "" : "s"}` : "");
}

function swatch(color) {
  return color
    ? element("span", { className: "swatch", style: `background: ${color}` })
    : element("span", { className: "swatch ring" });
}

function field([name, value]) {
  return element("div", { className: "field" }, element("span", {}, name), formatCell(value));
}

// 0, 1, 2, ...
function countTo(count) {
  return new Uint32Array(count).map((_, i) => i);
}

// "c2" comes before "c10".
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
