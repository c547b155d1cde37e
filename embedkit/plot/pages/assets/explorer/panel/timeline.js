// The strip under a map over time: a line for each unit, in the map's colours or else by state.
// A click pins a reading.

const UNIT_PIXELS = 14;
const MOST_TIMELINE_PIXELS = 140;
const NAMED_UNIT_PIXELS = 10;
const ID_PIXELS = 68;

class Timeline {
  canvas = element("canvas", { className: "timeline", ariaLabel: "Each unit along time" });
  key = element("div", { className: "legend" });
  box = element("div", {}, this.canvas, this.key);
  bars = element("canvas");

  constructor(panel) {
    const { paths } = (this.panel = panel);
    [this.begins, this.ends] = paths.spans;
    this.units = paths.unitOrder;
    this.height = Math.min(MOST_TIMELINE_PIXELS, Math.max(24, UNIT_PIXELS * this.units.length));
    this.step = this.height / this.units.length;
    this.canvas.style.height = `${this.height}px`;
    this.frameBegins = new Float32Array(paths.times.length);
    paths.frame.forEach((frame, row) => (this.frameBegins[frame] = this.begins[row]));
    this.canvas.onpointermove = (event) => panel.showTooltip(this.rowAt(event));
    this.canvas.onpointerleave = () => tooltip.hide();
    this.canvas.onclick = (event) => panel.focus.pin(this.rowAt(event));
  }

  // Time itself, or a colour that no unit ever changes, would say nothing here.
  chooseColors() {
    const { paths, colorColumn, rows } = this.panel;
    const { codes } = colorColumn.coloring;
    const changes = (path) => path.some((row) => entry(codes, row) !== entry(codes, path[0]));
    const isTelling = colorColumn.name !== paths.timeName && paths.paths.some(changes);
    const column = isTelling ? colorColumn : paths.hasStates && rows.named("state");
    this.coloring = column?.coloring;
    this.box.hidden = !column;
    this.key.hidden = !column || column === colorColumn;
    if (this.key.hidden) return;
    const { legend, colors } = this.coloring;
    const keys = Object.entries(legend).map(([code, text]) =>
      element("span", {}, swatch(colors[code]), text),
    );
    this.key.replaceChildren(element("b", {}, "state"), ...keys);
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
    const [{ paths }, { coloring }] = [this.panel, this];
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
    if (this.box.hidden) return;
    const context = this.context(this.bars);
    const areNamed = this.step >= NAMED_UNIT_PIXELS;
    this.units.forEach((unit, line) => {
      this.drawUnit(context, unit, line * this.step, this.step > 5 ? this.step - 2 : this.step + 0.5);
      if (areNamed) this.drawId(context, unit, (line + 0.5) * this.step);
    });
    context.fillStyle = "#667085";
    if (!areNamed)
      context.fillText(formatCount(this.units.length, "unit"), ID_PIXELS - 6, this.height / 2, ID_PIXELS - 8);
  }

  draw() {
    if (this.box.hidden) return;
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
