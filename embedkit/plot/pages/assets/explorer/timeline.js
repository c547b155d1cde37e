// The strip under a map over time: a line for each unit, in the colours of the map. A click pins a reading.

const UNIT_PIXELS = 14;
const MOST_TIMELINE_PIXELS = 130;
const ID_PIXELS = 68;

class Timeline {
  canvas = element("canvas", { className: "timeline", ariaLabel: "Each unit along time" });
  bars = element("canvas");

  constructor(panel) {
    const { paths } = (this.panel = panel);
    [this.begins, this.ends] = paths.spans;
    this.units = [...paths.ids.keys()].sort((a, b) => naturalOrder(paths.ids[a], paths.ids[b]));
    this.height = Math.min(MOST_TIMELINE_PIXELS, Math.max(24, UNIT_PIXELS * this.units.length));
    this.step = this.height / this.units.length;
    this.canvas.style.height = `${this.height}px`;
    this.frameBegins = new Float32Array(paths.times.length);
    paths.frame.forEach((frame, row) => (this.frameBegins[frame] = this.begins[row]));
    this.canvas.onpointermove = (event) => panel.showTooltip(this.rowAt(event));
    this.canvas.onpointerleave = () => tooltip.hide();
    this.canvas.onclick = (event) => panel.focus.pin(this.rowAt(event));
  }

  x(time) {
    return ID_PIXELS + time * (this.canvas.clientWidth - ID_PIXELS);
  }

  rowAt({ offsetX, offsetY }) {
    const path = this.panel.paths.paths[this.units[Math.floor(offsetY / this.step)]] ?? [];
    return path.findLast((row) => this.x(this.begins[row]) <= offsetX) ?? path[0] ?? null;
  }

  context(canvas) {
    Object.assign(canvas, {
      width: Math.max(1, this.canvas.clientWidth * devicePixelRatio),
      height: this.height * devicePixelRatio,
    });
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    return Object.assign(context, {
      font: "11px system-ui, sans-serif",
      textAlign: "right",
      textBaseline: "middle",
    });
  }

  drawUnit(context, unit, top, height) {
    const { paths, coloring } = this.panel;
    const width = this.canvas.clientWidth - ID_PIXELS;
    for (const { first, last } of paths.episodes(paths.paths[unit], (row) => entry(coloring.codes, row))) {
      context.fillStyle = coloring.colors[entry(coloring.codes, first)];
      const [left, right] = [this.begins[first], this.ends[last]].map((time) =>
        Math.round(ID_PIXELS + time * width),
      );
      context.fillRect(left, top, right - left, height);
    }
  }

  drawId(context, unit, middle) {
    const id = this.panel.paths.ids[unit];
    context.fillStyle = "#1d2430";
    if (this.units.length > 1)
      context.fillText(id.length > 11 ? `…${id.slice(-10)}` : id, ID_PIXELS - 6, middle, ID_PIXELS - 8);
  }

  // After a change of colours or size.
  paint() {
    const context = this.context(this.bars);
    const every = Math.ceil(13 / this.step);
    this.units.forEach((unit, line) => {
      this.drawUnit(context, unit, line * this.step, this.step > 5 ? this.step - 2 : this.step + 0.5);
      const middle = (line + 0.5) * this.step;
      if (line % every === Math.floor(every / 2) && middle < this.height - 5)
        this.drawId(context, unit, middle);
    });
  }

  draw() {
    const { paths, focus, moment } = this.panel;
    const context = this.context(this.canvas);
    context.globalAlpha = focus.pinned === null ? 1 : 0.2;
    context.drawImage(this.bars, 0, 0, this.canvas.clientWidth, this.height);
    context.globalAlpha = 1;
    if (focus.pinned !== null) {
      const [unit, height] = [paths.unitOf(focus.pinned), Math.max(this.step, UNIT_PIXELS)];
      const top = Math.max(
        0,
        Math.min(this.height - height, (this.units.indexOf(unit) + 0.5) * this.step - height / 2),
      );
      context.clearRect(0, top, this.canvas.clientWidth, height);
      this.drawUnit(context, unit, top + 1, height - 2);
      this.drawId(context, unit, top + height / 2);
    }
    context.fillStyle = INK;
    context.fillRect(this.x(this.frameBegins[Math.floor(moment)]) - 0.75, 0, 1.5, this.height);
  }
}
