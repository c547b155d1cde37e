// One Plotly plot per map.

const MOST_SVG_POINTS = 1000;
const MOST_TAILS = 300;
const PIXELS_PER_POINT = 1.5;
// A browser allows 16 WebGL contexts and a plot takes two, so the least recently used plots rest as pictures.
const MOST_LIVE_PLOTS = 6;
const livePlots = new Set();

const probe = document.createElement("canvas").getContext("webgl");
const hasWebGL = probe !== null;
probe?.getExtension("WEBGL_lose_context")?.loseContext();

class Panel {
  chosen = new Set();
  plot = null;
  pending = Promise.resolve();

  constructor(figure) {
    const data = (this.data = JSON.parse(figure.querySelector("script").textContent, unpack));
    const count = data.points[0].length;
    this.box = figure.querySelector(".map");
    this.order = data.time ? pathsOf(data) : shuffled(count);
    // Open on the last of the fullest frames: the finished descent, or the whole fleet.
    const sizes = new Uint32Array(data.time?.labels.length ?? 1);
    data.time?.frame.forEach((frame) => sizes[frame]++);
    this.moment = sizes.reduce((best, size, frame) => (size >= sizes[best] ? frame : best), 0);
    this.withTails = Boolean(data.time) && data.time.units <= MOST_TAILS;
    // A few moving units would float in an empty panel, so all their readings form the backdrop.
    this.backdrop = this.withTails && !data.reference[0].length ? data.points : data.reference;
    this.is3d = data.points.length === 3;
    const isLarge = this.order.length + this.backdrop[0].length > MOST_SVG_POINTS;
    this.type = this.is3d ? "scatter3d" : isLarge && hasWebGL ? "scattergl" : "scatter";
    this.layout = layoutOf(this.is3d);

    figure.querySelector(".controls").append(...(data.time ? [playerOf(this)] : []), legendOf(this));
    this.box.onpointerenter = () => (this.plot ? this.markUsed() : this.draw());
    this.box.addEventListener("pointerdown", () => (this.isHeld = true), true);
    this.box.onpointerleave = () => {
      this.isHeld = false;
      hideTooltip();
    };
    // On a long page the wheel scrolls past a map, unless the map was clicked or Ctrl is down.
    const keepScrolling = (event) => {
      const isLong = document.documentElement.scrollHeight > innerHeight;
      if (isLong && !this.isHeld && !event.ctrlKey) event.stopPropagation();
    };
    this.box.addEventListener("wheel", keepScrolling, { capture: true, passive: true });
  }

  choose(code, toggle) {
    const wasOnly = this.chosen.size === 1 && this.chosen.has(code);
    if (!toggle) this.chosen = new Set(wasOnly ? [] : [code]);
    else if (!this.chosen.delete(code)) this.chosen.add(code);
    this.draw();
  }

  // Requests that arrive during a draw are merged into one.
  draw() {
    if (!this.isQueued) this.pending = this.pending.then(() => this.render());
    this.isQueued = true;
    return this.pending;
  }

  async render() {
    this.isQueued = false;
    const isNew = !this.plot;
    if (isNew) this.box.replaceChildren((this.plot = element("div")));
    this.markUsed();
    const plot = this.plot;
    await Plotly.react(plot, this.traces(), this.layout, configOf(this.is3d));
    if (!isNew || plot !== this.plot) return;
    plot.on("plotly_hover", ({ points: [point] }) => {
      const row = this.hoverRows[point.curveNumber]?.[point.pointNumber];
      if (row === undefined) hideTooltip();
      else showTooltip(this.data, row);
    });
    plot.on("plotly_unhover", hideTooltip);
  }

  traces() {
    const { codes, palette, size, referenceSize } = this.data;
    const isShown = (row) => !this.chosen.size || this.chosen.has(entry(codes, row));
    const { present, waiting, novel, tails } = marksAt(this.data, this.order, this.moment, isShown, this.withTails);
    const zoom = PIXELS_PER_POINT * Math.max(0.6, this.box.clientHeight / 540) * (this.is3d ? 0.6 : 1);
    const pixels = (points) => Math.max(this.is3d ? 1.2 : 2, points * zoom);
    const trace = ([x, y, z], style) => ({ type: this.type, mode: "markers", hoverinfo: "skip", x, y, z, ...style });
    const dots = ({ axes, rows }, opacity) => {
      const marker = { size: pixels(size), opacity, ...colorsOf(palette.colors, rows.map((row) => entry(codes, row))) };
      return trace(axes, { hoverinfo: "none", marker });
    };
    const ring = { symbol: "circle-open", color: palette.ring, size: pixels(size) + 4, line: { width: 1 } };
    const layers = [
      [trace(this.backdrop, { marker: { color: palette.grey, size: pixels(0.7 * referenceSize), opacity: 0.7 } })],
      [trace(tails.axes, { mode: "lines", line: { color: "#777", width: 1 }, opacity: 0.5 })],
      [dots(waiting, 0.4), waiting.rows],
      [dots(present, 1), present.rows],
      [trace(novel.axes, { marker: ring, hoverinfo: "none" }), novel.rows],
    ];
    // Plotly shows no axes to zoom without a trace, so the main one stays even when empty.
    const drawn = layers.filter(([{ x }, rows]) => x.length || rows === present.rows);
    this.hoverRows = drawn.map(([, rows]) => rows);
    return drawn.map(([layer]) => layer);
  }

  markUsed() {
    if (this.type === "scatter") return;
    livePlots.delete(this);
    livePlots.add(this);
    if (livePlots.size > MOST_LIVE_PLOTS) livePlots.values().next().value.rest();
  }

  // Swap the plot for a copy of its pixels and hand its WebGL contexts back.
  rest() {
    const [plot, picture] = [this.plot, this.plot.cloneNode(true)];
    plot._fullLayout.scene?._scene.glplot.redraw(); // a 3-D canvas can be read only just after it is drawn
    const canvases = [...plot.querySelectorAll("canvas")];
    picture.querySelectorAll("canvas").forEach((copy, i) => copy.getContext("2d").drawImage(canvases[i], 0, 0));
    this.layout = plot.layout;
    Plotly.purge(plot);
    for (const canvas of canvases) canvas.getContext("webgl")?.getExtension("WEBGL_lose_context")?.loseContext();
    this.box.replaceChildren(picture);
    this.plot = null;
    livePlots.delete(this);
  }
}

// Plotly maps numbers through a colour scale much faster than it parses one colour name per point.
function colorsOf(colors, codes) {
  if (colors.length === 1) return { color: colors[0] };
  if (colors.length > 256) return { color: codes.map((code) => colors[code]) };
  const last = colors.length - 1;
  return { color: codes, cmin: 0, cmax: last, colorscale: colors.map((color, code) => [code / last, color]) };
}

function layoutOf(is3d) {
  const layout = { margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, hovermode: "closest", uirevision: 1 };
  const axis = (style) => ({ range: [-1, 1], visible: false, showspikes: false, ...style });
  if (!is3d) return { ...layout, dragmode: "pan", xaxis: axis(), yaxis: axis({ scaleanchor: "x" }) };
  const wall = { visible: true, title: { text: "" }, showticklabels: false, zeroline: false, gridcolor: "#e4e4e4" };
  return { ...layout, scene: { camera: { eye: { x: 1.5, y: 1.5, z: 0.9 } }, aspectmode: "cube", xaxis: axis(wall), yaxis: axis(wall), zaxis: axis(wall) } };
}

function configOf(is3d) {
  const tools = is3d ? ["tableRotation", "orbitRotation", "pan3d", "resetCameraDefault3d"] : ["pan2d", "zoom2d", "resetScale2d"];
  return { responsive: true, scrollZoom: true, displaylogo: false, doubleClick: "reset", modeBarButtons: [[...tools, "toImage"]] };
}

for (const figure of document.querySelectorAll("figure")) {
  await new Panel(figure).draw();
  await new Promise((resolve) => setTimeout(resolve)); // lets the finished maps show
}
document.body.dataset.ready = "true";
