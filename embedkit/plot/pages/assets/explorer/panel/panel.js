// One map with its legend and, over time, its player and timeline.

class Panel {
  moment = 0;
  selectedUnits = null;

  constructor(figure, data, { shared, colors }, focus) {
    Object.assign(this, { figure, data, focus, grey: colors.reference, scaleColors: colors.scale });
    focus.panels.push(this);
    this.paths = data.time && new Paths(data, shared);
    this.rows = new Rows(data, shared, data.time ? [data.time.unitName, data.time.timeName] : [data.key]);
    this.referenceRows = data.reference && new Rows(data.reference, shared, [data.reference.key]);
    this.features = shared[data.features];
    const isOwn = (row) => row !== null && row < this.rows.count;
    const drawnAtOnce = this.paths && !this.paths.hasPaths ? this.paths.ids.length : this.rows.count;
    this.map = new MapPlot(figure.querySelector(".map"), {
      is3d: data.points.length === 3,
      count: drawnAtOnce + (this.referenceRows?.count ?? 0),
      isAmongMany: figure.matches(":not(:only-child)"),
      onHover: (row) => this.showTooltip(row),
      onClick: (row) => (isOwn(row) || focus.pinned !== null) && focus.pin(isOwn(row) ? row : null),
      onLasso: (rows) => focus.select(rows.some(isOwn) ? rows.filter(isOwn) : null, { label: "Lasso" }),
    });
    this.layers = new Layers(this);
    this.legend = new Legend(this);
    this.player = this.paths?.times.length > 1 ? new Player(this) : null;
    this.timeline = this.player && this.paths.spans.length ? new Timeline(this) : null;
    figure
      .querySelector(".controls")
      .append(...[this.timeline?.box, this.player?.box, this.legend.box].filter(Boolean));

    this.plain = { name: "one colour", coloring: { colors: [colors.plain], codes: [0] } };
    const opening = data.color ?? (this.paths?.hasPaths ? this.paths.timeName : null);
    this.setColors(this.rows.named(opening) ?? this.plain);
    // Markers are sized for the map's box.
    new ResizeObserver(() => this.stillLayers && this.resize()).observe(this.map.box);
  }

  get coloring() {
    return this.colorColumn.coloring;
  }

  setColors(column) {
    this.colorColumn = column;
    this.legend.fill();
    this.map.legend = this.legend.content;
    this.timeline?.chooseColors();
  }

  colorBy(column) {
    this.setColors(column);
    return this.redraw();
  }

  resize() {
    if (this.boxSize !== this.map.boxSize().join()) this.redraw();
  }

  refocus() {
    const { paths, focus, data } = this;
    this.legend.refocus();
    this.selectedUnits =
      paths && focus.selection && new Set(focus.selection.rows.map((row) => paths.unitOf(row)));
    if (focus.pinned !== null) {
      this.map.reveal(data.points.map((axis) => axis[focus.pinned]));
      this.player?.halt();
      this.player?.setMoment(paths.frame[focus.pinned]);
    }
    return this.redraw();
  }

  // After a change of anything but the moment.
  redraw() {
    this.boxSize = this.map.boxSize().join();
    this.stillLayers = this.layers.still();
    this.pathMarks = this.layers.pathMarks();
    this.timeline?.paint();
    return this.draw();
  }

  draw() {
    const { paths, colorColumn, data } = this;
    // The clusters of many moving units are named where they end up.
    const areNamed = !paths || paths.hasPaths || this.moment === paths.times.length - 1;
    const names = colorColumn.names?.length ? colorColumn.names : data.names;
    this.timeline?.draw();
    return this.map.draw(
      [...this.stillLayers, ...this.layers.moving(), ...this.layers.pin()],
      [...this.pathMarks, ...(areNamed ? names : [])],
    );
  }

  showTooltip(row) {
    if (row === null) return tooltip.hide();
    const { rows, referenceRows } = this;
    if (row < rows.count) tooltip.show(rows.tooltipFields(row, this.colorColumn.name), rows.thumbnail(row));
    else tooltip.show([["reference", ""], ...referenceRows.tooltipFields(row - rows.count)]);
  }
}
