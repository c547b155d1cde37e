// A map as a PNG file. The page's legend is HTML, so the picture gets one of Plotly's.

const LEGEND_PIXELS = 220;

// `legend` is { title, entries: [{ text, color }], scale: { colors, limits, ends } }; no colour is a ring.
function snapshotOf(plot, layout, { title = "", entries = [], scale }) {
  const type = layout.scene ? "scatter3d" : "scatter";
  const blank = { type, mode: "markers", x: [null], y: [null], z: [null] };
  const wrapped = (text) => (text.match(/.{1,32}(\s|$)|.{1,32}/gu) ?? []).map(plainText).join("<br>");
  const keys = entries.map(({ text, color }) => {
    const marker = color ? { color, size: 9 } : { color: RING_COLOR, size: 9, symbol: "circle-open" };
    return { ...blank, name: wrapped(text), showlegend: true, marker };
  });
  if (scale) {
    const { colorscale } = markerColor({ colors: scale.colors });
    const [cmin, cmax] = scale.limits;
    const ticks = scale.ends ? { tickvals: scale.limits, ticktext: scale.ends.map(plainText) } : {};
    const colorbar = {
      title: { text: wrapped(title) },
      len: 0.55,
      y: 0.35,
      thickness: 12,
      outlinewidth: 0,
      ...ticks,
    };
    keys.push({ ...blank, showlegend: false, marker: { color: [cmin], cmin, cmax, colorscale, colorbar } });
  }
  const legend = { title: { text: scale ? "" : wrapped(title) }, x: 1.02, y: 0.98 };
  const room = keys.length ? LEGEND_PIXELS : 0;
  const size = { width: layout.width + room, height: Math.max(layout.height, 21 * entries.length + 60) };
  return {
    data: [...plot.data, ...keys],
    layout: { ...layout, ...size, margin: { ...layout.margin, r: room }, showlegend: true, legend },
  };
}

function downloadSnapshot(figure) {
  const { width, height } = figure.layout;
  return Plotly.downloadImage(figure, { format: "png", filename: "map", width, height, scale: 2 });
}
