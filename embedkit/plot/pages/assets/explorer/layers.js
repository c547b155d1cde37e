// What a panel draws, from the bottom up, for its colours, its moment and the reader's focus.

const PIXELS_PER_POINT = 1.5;
const MOST_BACKDROP_READINGS = 60_000;
const PATH_ARROWS = 8;
const DIMMED = 0.13;
const INK = "#111111";

function gathered(points, rows) {
  return points.map((axis) => new Float32Array(rows.length).map((_, i) => axis[rows[i]]));
}

class Layers {
  constructor(panel) {
    const { data, paths } = (this.panel = panel);
    const count = panel.rows.count;
    const drawn =
      paths && !paths.hasPaths ? [] : shuffled(count).filter((row) => !Number.isNaN(data.points[0][row]));
    // While a map plays, all this is drawn again for every frame.
    this.order = paths ? drawn.filter((row, i) => i < MOST_BACKDROP_READINGS || data.novel?.[row]) : drawn;
    // A row of the reference is reported as a number past the panel's own.
    this.referenceRows = data.reference && countTo(data.reference.points[0].length).map((row) => count + row);
  }

  pixels(points) {
    const { clientWidth, clientHeight } = this.panel.map.box;
    return Math.max(2, points * PIXELS_PER_POINT * Math.max(0.6, Math.min(clientWidth, clientHeight) / 600));
  }

  dots(rows, size, style = {}) {
    const { colors, codes } = this.panel.coloring;
    const color = { colors, codes: new Uint8Array(rows.length).map((_, i) => entry(codes, rows[i])) };
    return {
      kind: "dots",
      axes: style.axes ?? gathered(this.panel.data.points, rows),
      rows,
      size,
      color,
      ...style,
    };
  }

  ringed(rows, size, axes = gathered(this.panel.data.points, rows)) {
    return [{ kind: "rings", axes, size }, this.dots(rows, size, { axes })];
  }

  // The layers that stay while a map plays.
  still() {
    const { data, paths, focus, grey } = this.panel;
    const layers = [];
    if (data.reference) {
      const size = this.pixels(0.8 * data.reference.size);
      layers.push({
        kind: "dots",
        axes: data.reference.points,
        rows: this.referenceRows,
        isBackdrop: true,
        color: grey,
        size,
        opacity: 0.8,
      });
    }
    const isFollowing = paths && focus.pinned !== null;
    const mask = isFollowing ? [] : focus.selection?.mask;
    const [dimmed, plain, novel] = [[], [], []];
    for (const row of this.order) (mask && !mask[row] ? dimmed : data.novel?.[row] ? novel : plain).push(row);
    const usual = this.pixels(paths ? 0.8 * data.readingSize : data.size);
    const size = mask ? Math.max(usual, Math.min(6, 120 / Math.sqrt(plain.length + novel.length))) : usual;
    const isBackdrop = Boolean(paths);
    layers.push(this.dots(dimmed, usual, { opacity: DIMMED, isBackdrop }));
    // Ordinary rows stand back a little, so that the novel ones are seen first.
    layers.push(
      this.dots(plain, novel.length && !mask ? Math.max(2, 0.75 * size) : size, {
        opacity: paths && !mask ? 0.35 : 1,
        isBackdrop,
      }),
      ...this.ringed(novel, size),
    );
    if (focus.pinned !== null) layers.push(...(paths ? this.path(focus.pinned) : this.spokes(focus.pinned)));
    return layers;
  }

  // The units at the panel's moment.
  moving() {
    const { data, paths, focus, moment } = this.panel;
    if (!paths) return [];
    const units = focus.pinned !== null ? new Set([paths.unitOf(focus.pinned)]) : this.panel.selectedUnits;
    const { present, pale, novel, tails } = paths.at(moment, (row) => !units || units.has(paths.unitOf(row)));
    const size = this.pixels(data.size);
    return [
      { kind: "lines", axes: tails.axes, color: "#666666", size: 1, opacity: 0.5 },
      this.dots(pale.rows, size, { axes: pale.axes, opacity: units ? DIMMED : 0.4 }),
      this.dots(present.rows, size, { axes: present.axes, outline: paths.hasPaths ? INK : undefined }),
      ...this.ringed(novel.rows, size, novel.axes),
    ];
  }

  pin() {
    const { data, focus } = this.panel;
    if (focus.pinned === null) return [];
    const size = Math.max(11, this.pixels(data.size) + 3);
    const axes = gathered(data.points, [focus.pinned]);
    return [
      { kind: "rings", axes, size, width: 3, color: "#e6007e" },
      this.dots([focus.pinned], size, { outline: INK }),
    ];
  }

  spokes(row) {
    const { data, grey } = this.panel;
    const { rows, among } = neighborsOf(data, row);
    const axes = among.map((axis, k) => rows.flatMap((other) => [data.points[k][row], axis[other], null]));
    const style = { axes: gathered(among, rows), outline: INK };
    const ends = data.reference
      ? { kind: "dots", color: grey, size: 8, ...style }
      : this.dots(rows, 8, style);
    return [{ kind: "lines", axes, color: INK, size: 1.2 }, ends];
  }

  path(row) {
    const { data, paths } = this.panel;
    const whole = paths.of(row);
    const stride = Math.ceil(whole.length / MOST_BACKDROP_READINGS);
    const rows = whole.filter((_, i) => i % stride === 0);
    const axes = gathered(data.points, rows);
    const size = Math.max(2, Math.min(7, 90 / Math.sqrt(rows.length)));
    const novel = rows.filter((reading) => data.novel?.[reading]);
    const line = {
      kind: "lines",
      axes,
      color: INK,
      size: 1.3,
      opacity: Math.max(0.1, Math.min(0.7, 300 / rows.length)),
    };
    return [line, this.dots(rows, size, { axes }), ...this.ringed(novel, size)];
  }

  // Names for the ends of the pinned unit's path, and an arrow on the longest step in each stretch of it.
  pathMarks() {
    const { data, paths, focus } = this.panel;
    const path = paths && focus.pinned !== null ? paths.of(focus.pinned) : [];
    if (path.length < 2) return [];
    const place = (i) => data.points.map((axis) => axis[path[i]]);
    const length = (i) => Math.hypot(...data.points.map((axis) => axis[path[i]] - axis[path[i - 1]]));
    const marks = [
      { text: "start", at: place(0), above: true },
      { text: "end", at: place(path.length - 1), above: true },
    ];
    const stretch = Math.ceil((path.length - 1) / PATH_ARROWS);
    for (let first = 1; first < path.length; first += stretch) {
      let longest = first;
      for (let i = first; i < Math.min(first + stretch, path.length); i++)
        if (length(i) > length(longest)) longest = i;
      const [from, to] = [place(longest - 1), place(longest)];
      if (length(longest) > 0.04)
        marks.push({ from, at: to.map((end, k) => from[k] + 0.7 * (end - from[k])) });
    }
    return marks;
  }
}
