// A map's layers and names as Plotly's traces and annotations.
//
// A layer is { kind: "dots" | "lines" | "rings", axes, color, size, opacity, outline, width, rows }. Its color is
// one CSS colour or { colors, codes }, and its size is in pixels. `rows` names its points for the callbacks.
// A name is { text, at, above }, or an arrow { from, at }.

const RING_COLOR = "#111111";
const WIDEST_RING_GAP = 2;
const NAME_PIXELS = 13;

// Plotly reads some HTML in its texts.
function plainText(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

// Plotly maps numbers through a colour scale much faster than it parses one colour name per point.
function markerColor(color) {
  if (typeof color === "string") return { color };
  const { colors, codes } = color;
  if (colors.length === 1) return { color: colors[0] };
  if (colors.length > 256) return { color: Array.from(codes, (code) => colors[code]) };
  const last = colors.length - 1;
  return { color: codes, cmin: 0, cmax: last, colorscale: colors.map((shade, code) => [code / last, shade]) };
}

// The last trace of a layer is the one that holds its rows.
function tracesOf(
  { kind, axes: [x, y, z], color = RING_COLOR, size = 6, opacity = 1, outline, width = 1 },
  type,
) {
  const trace = { type, x, y, z, mode: "markers", hoverinfo: "skip", showlegend: false };
  const is3d = type === "scatter3d";
  if (kind === "lines") return [{ ...trace, mode: "lines", opacity, line: { color, width: size } }];
  const dots = (marker) => ({ ...trace, marker: { ...marker, size: marker.size * (is3d ? 0.42 : 1) } });
  if (kind === "dots")
    return [dots({ size, opacity, ...markerColor(color), line: { width: outline ? 1 : 0, color: outline } })];
  const inner = size + 2 * Math.min(WIDEST_RING_GAP, size / 4);
  if (is3d) return [dots({ size: inner + 2 * width, color, symbol: "circle-open" })];
  // White discs over slightly larger dark ones: a lone point gets a ring, and a crowd one outline.
  // They hide what is under them, so the points go in a later layer.
  return [dots({ size: inner + 2 * width, color }), dots({ size: inner, color: "white" })];
}

// Names come in order of importance. One that would cover an earlier one is left out.
function annotationsOf(names, toPixels) {
  const boxes = [];
  const isFree = ({ text, at, above }) => {
    if (!text || !toPixels) return true;
    const [x, y] = toPixels(...at);
    const box = { x, y: y - (above ? NAME_PIXELS : 0), width: 0.62 * NAME_PIXELS * text.length };
    const covers = (other) =>
      Math.abs(box.x - other.x) < (box.width + other.width) / 2 &&
      Math.abs(box.y - other.y) < NAME_PIXELS + 2;
    if (boxes.some(covers)) return false;
    boxes.push(box);
    return true;
  };
  return names.filter(isFree).map(({ text = "", at: [x, y, z], above, from }) => {
    const font = { size: NAME_PIXELS, color: RING_COLOR, weight: "bold" };
    const place = z === undefined ? { x, y } : { x, y, z };
    if (!from)
      return {
        ...place,
        text: plainText(text),
        font,
        bgcolor: "rgba(255, 255, 255, 0.82)",
        borderpad: 1,
        showarrow: false,
        yshift: above ? NAME_PIXELS + 2 : 0,
      };
    return {
      ...place,
      text,
      ax: from[0],
      ay: from[1],
      axref: "x",
      ayref: "y",
      arrowhead: 2,
      arrowsize: 1.3,
      arrowwidth: 1.5,
      arrowcolor: RING_COLOR,
    };
  });
}
