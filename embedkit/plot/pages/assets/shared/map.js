// One Plotly plot of a map. It draws layers (traces.js), and reports the rows that the pointer finds.

const MOST_SVG_POINTS = 1000;
// A browser allows 16 WebGL contexts and a plot takes two, so the least recently used plots rest as pictures.
const MOST_LIVE_PLOTS = 6;
const REACH_PIXELS = { mouse: 12, finger: 24 };
const livePlots = new Set();
let drawing = Promise.resolve(); // one plot at a time, so that none is put to rest while it is drawn

function hasWebGL() {
  const context = document.createElement("canvas").getContext("webgl");
  context?.getExtension("WEBGL_lose_context")?.loseContext();
  return context !== null;
}

class MapPlot {
  plot = null;
  layers = [];
  names = [];
  legend = {}; // for snapshot.js
  isLassoing = false;
  viewChanges = [];
  next = null;
  revision = 0;

  constructor(
    box,
    {
      is3d = false,
      count = 0,
      isAmongMany = false,
      onHover = () => {},
      onClick = () => {},
      onLasso = () => {},
    },
  ) {
    Object.assign(this, { box, onHover, onLasso });
    this.type = is3d ? "scatter3d" : count > MOST_SVG_POINTS && hasWebGL() ? "scattergl" : "scatter";
    this.view = is3d ? new SolidView() : new FlatView();
    this.config = this.configuration(); // the same object each time, or Plotly would rebuild the plot
    this.gestures = new Gestures(box, {
      point: (spot) => onHover(spot && this.rowAt(spot)),
      click: (spot) => {
        const row = this.rowAt(spot);
        onClick(row);
        onHover(row); // a finger has no other way to point
      },
      doubleClick: () => this.reset(),
      yieldsToSwipe: () => isAmongMany && !this.isLassoing,
    });
    box.addEventListener("pointerenter", () => (this.plot ? this.markUsed() : this.draw()));
    new ResizeObserver(() => this.size && this.size.join() !== this.boxSize().join() && this.draw()).observe(
      box,
    );
  }

  // Requests that arrive before the drawing starts are merged. It waits for a drag, which it would break.
  draw(layers = this.layers, names = this.names) {
    Object.assign(this, { layers, names });
    this.next ??= this.gestures.released.then(
      () => (drawing = drawing.then(() => this.render()).catch(reportError)),
    );
    return this.next;
  }

  reset() {
    this.viewChanges.push(() => this.view.reset());
    return this.draw();
  }

  setLasso(isOn) {
    if (isOn === this.isLassoing) return;
    this.isLassoing = isOn;
    if (this.plot) this.draw();
  }

  reveal(point) {
    this.viewChanges.push(() => this.view.reveal(point));
  }

  boxSize() {
    return [Math.max(this.box.clientWidth, 10), Math.max(this.box.clientHeight, 10)];
  }

  layout() {
    const [width, height] = this.size;
    const dragmode = this.isLassoing && this.type !== "scatter3d" ? "lasso" : this.view.dragMode;
    const plain = {
      margin: { l: 0, r: 0, t: 0, b: 0 },
      showlegend: false,
      hovermode: false,
      font: { family: "system-ui, sans-serif" },
    };
    const modebar = { color: "#8a93a2", activecolor: "#1d5fbf", bgcolor: "rgba(255, 255, 255, 0.8)" };
    // WebGL traces get ready for a lasso only when they are worked out anew, which a new `datarevision` forces.
    return {
      ...plain,
      width,
      height,
      dragmode,
      datarevision: ++this.revision,
      modebar,
      ...this.view.layout(width, height, this.names),
    };
  }

  configuration() {
    const home = {
      name: "home",
      title: "See the whole map",
      icon: Plotly.Icons.home,
      click: () => this.reset(),
    };
    const camera = {
      name: "png",
      title: "Download as PNG",
      icon: Plotly.Icons.camera,
      click: () => downloadSnapshot(this.snapshot()),
    };
    const modeBarButtons = [[...this.view.tools, home, camera]];
    return {
      scrollZoom: true,
      doubleClick: false,
      showTips: false,
      displaylogo: false,
      displayModeBar: true,
      modeBarButtons,
    };
  }

  snapshot() {
    this.readView();
    return snapshotOf(this.plot, this.layout(), this.legend);
  }

  readView() {
    if (this.plot?._fullLayout && this.isDrawn) this.view.read(this.plot);
  }

  async render() {
    this.next = null;
    this.readView();
    for (const change of this.viewChanges.splice(0)) change();
    const isNew = !this.plot;
    if (isNew) this.box.replaceChildren((this.plot = element("div")));
    this.markUsed();
    this.size = this.boxSize();
    // Plotly shows no axes to zoom without a trace, so an empty map gets an empty one.
    const filled = this.layers.filter((layer) => layer.axes[0].length);
    const layers = filled.length ? filled : [{ kind: "dots", axes: [[], [], []] }];
    const traces = layers.map((layer) => tracesOf(layer, this.type));
    this.rowsOfTraces = traces.flatMap((own, i) => own.map(() => layers[i].rows));
    await Plotly.react(this.plot, traces.flat(), this.layout(), this.config);
    this.isDrawn = true;
    if (isNew) this.plot.on("plotly_selected", (event) => this.lassoed(event));
    if (this.gestures.spot && !this.gestures.press) this.onHover(this.rowAt(this.gestures.spot));
  }

  lassoed(event) {
    if (!event?.lassoPoints) return;
    const rows = event.points.map((point) => this.rowsOfTraces[point.curveNumber]?.[point.pointNumber]);
    this.onLasso(rows.filter((row) => row !== undefined));
  }

  // The nearest row within reach. Plotly's own hover lags behind a moving map and misses a finger.
  rowAt({ x, y, isFinger }) {
    if (!this.size) return null;
    this.readView();
    const toPixels = this.view.projection(this.plot, ...this.size);
    let [found, least] = [null, isFinger ? REACH_PIXELS.finger : REACH_PIXELS.mouse];
    for (const {
      axes: [xs, ys, zs],
      rows,
      isBackdrop,
    } of this.layers.toReversed()) {
      if (!rows || (isBackdrop && found !== null)) continue;
      for (let i = 0; i < rows.length; i++) {
        const [across, down] = toPixels(xs[i], ys[i], zs?.[i]);
        if (Math.abs(across - x) >= least) continue;
        const distance = Math.hypot(across - x, down - y);
        if (distance < least) [found, least] = [rows[i], distance];
      }
    }
    return found;
  }

  markUsed() {
    if (this.type === "scatter") return;
    livePlots.delete(this);
    livePlots.add(this);
    if (livePlots.size > MOST_LIVE_PLOTS)
      [...livePlots].find(({ gestures }) => !gestures.spot && !gestures.isChosen).rest();
  }

  // Swap the plot for a copy of its pixels and hand its WebGL contexts back.
  rest() {
    this.readView();
    const [plot, picture] = [this.plot, this.plot.cloneNode(true)];
    plot._fullLayout.scene?._scene.glplot.redraw(); // a 3-D canvas can be read only just after it is drawn
    const canvases = [...plot.querySelectorAll("canvas")];
    picture
      .querySelectorAll("canvas")
      .forEach((copy, i) => copy.getContext("2d").drawImage(canvases[i], 0, 0));
    Plotly.purge(plot);
    for (const canvas of canvases)
      canvas.getContext("webgl")?.getExtension("WEBGL_lose_context")?.loseContext();
    picture.inert = true; // it is removed as the pointer enters, and would take that event with it
    this.box.replaceChildren(picture);
    [this.plot, this.isDrawn] = [null, false];
    livePlots.delete(this);
  }
}
