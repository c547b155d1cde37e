// What a panel draws, from the bottom up, for its colours, its moment and the reader's focus.

const PIXELS_PER_POINT = 1.5;
const MOST_BACKDROP_READINGS = 60_000;
const SMALLEST_NOVEL_PIXELS = 3;
const PATH_ARROWS = 8;
const DIMMED = 0.17;
const BACKDROP = 0.4;
const INK = "#111111";

function gathered(points, rows) {
  return points.map((axis) => new Float32Array(rows.length).map((_, i) => axis[rows[i]]));
}

// A colour mixed with white. Transparent points would add up to full strength wherever they are dense.
function paled(color, strength) {
  const channel = (at) => Math.round(255 - strength * (255 - parseInt(color.slice(at, at + 2), 16)));
  return strength === 1 ? color : `rgb(${[1, 3, 5].map(channel)})`;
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

  dots(rows, size, { strength = 1, axes = gathered(this.panel.data.points, rows), ...style } = {}) {
    const { coloring } = this.panel;
    const colors = coloring.colors.map((color) => paled(color, strength));
    const codes = new Uint8Array(rows.length).map((_, i) => entry(coloring.codes, rows[i]));
    return { kind: "dots", axes, rows, size, color: { colors, codes }, ...style };
  }

  ringed(rows, size, axes = gathered(this.panel.data.points, rows)) {
    return [{ kind: "rings", axes, size }, this.dots(rows, size, { axes })];
  }

  reference() {
    const { data, grey } = this.panel;
    if (!data.reference) return [];
    const style = { color: grey, size: this.pixels(0.8 * data.reference.size), opacity: 0.8 };
    return [
      { kind: "dots", axes: data.reference.points, rows: this.referenceRows, isBackdrop: true, ...style },
    ];
  }

  // The layers that stay while a map plays. All readings of a map over time are only its backdrop.
  still() {
    const { data, paths, focus } = this.panel;
    const isBackdrop = Boolean(paths);
    const isPinned = focus.pinned !== null;
    const mask = paths && isPinned ? [] : focus.selection?.mask; // a unit that is followed dims all the rest
    const [dimmed, plain, novel] = [[], [], []];
    for (const row of this.order) {
      if (mask && !mask[row]) dimmed.push(row);
      else (data.novel?.[row] ? novel : plain).push(row);
    }
    const usual = this.pixels(paths ? 0.8 * data.readingSize : data.size);
    // A few selected rows grow, and ordinary rows shrink beside novel ones, so that those are seen first.
    const size = mask ? Math.max(usual, Math.min(6, 120 / Math.sqrt(plain.length + novel.length))) : usual;
    const plainSize = novel.length && !mask ? Math.max(2, 0.75 * size) : size;
    return [
      this.dots(dimmed, usual, { strength: DIMMED, isBackdrop }),
      ...this.reference(),
      this.dots(plain, plainSize, { strength: paths && !mask ? BACKDROP : 1, isBackdrop }),
      ...this.ringed(novel, Math.max(size, SMALLEST_NOVEL_PIXELS)),
      ...(!isPinned ? [] : paths ? this.path(focus.pinned) : this.spokes(focus.pinned)),
    ];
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
