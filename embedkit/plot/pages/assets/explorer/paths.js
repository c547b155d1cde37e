// Units over time: each one's readings in order, and where it is at a moment.

const TAIL_READINGS = 6;

// In row order, the last class of a sorted table would cover the others.
function shuffled(count) {
  const order = countTo(count);
  for (let i = count - 1, state = 1; i > 0; i--) {
    state = (state * 48271) % 2147483647;
    const j = state % (i + 1);
    [order[i], order[j]] = [order[j], order[i]];
  }
  return order;
}

// Points in the making, some of them part of the way from one row to another.
class Marks {
  rows = [];

  constructor(points) {
    this.points = points;
    this.axes = points.map(() => []);
  }

  add(row, next = row, share = 0) {
    this.rows.push(row);
    this.points.forEach((axis, k) => this.axes[k].push(axis[row] + share * (axis[next] - axis[row])));
  }

  gap() {
    for (const axis of this.axes) axis.push(null);
  }
}

class Paths {
  constructor({ time, points, novel }, shared) {
    Object.assign(this, time, { points, novel });
    ({ codes: this.unit, labels: this.ids } = shared[time.units]);
    ({ codes: this.frame, labels: this.times } = shared[time.frames]);
    this.paths = this.ids.map(() => []);
    this.frame.forEach((_, row) => Number.isNaN(points[0][row]) || this.of(row).push(row));
    for (const path of this.paths) path.sort((a, b) => this.frame[a] - this.frame[b]);
    this.drawingOrder = shuffled(this.ids.length);
  }

  unitOf(row) {
    return entry(this.unit, row);
  }

  // The readings of a row's unit.
  of(row) {
    return this.paths[this.unitOf(row)];
  }

  // The last of the fullest frames: the finished descent, or the whole fleet.
  get openingFrame() {
    const sizes = new Uint32Array(this.times.length);
    for (const frame of this.frame) sizes[frame]++;
    return sizes.reduce((best, size, frame) => (size >= sizes[best] ? frame : best), 0);
  }

  // The position in a path of the last reading at or before a frame; -1 if there is none.
  lastReading(path, frame) {
    let [low, high] = [0, path.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.frame[path[middle]] <= frame) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  // The units at `moment`, a frame number that is fractional while playing. `pale` units are out of focus,
  // or have no reading in this frame but will have another.
  at(moment, isInFocus) {
    const [present, pale, novel, tails] = [0, 1, 2, 3].map(() => new Marks(this.points));
    const frame = Math.floor(moment);
    for (const unit of this.drawingOrder) {
      const path = this.paths[unit];
      const at = this.lastReading(path, frame);
      const [row, next = row] = [path[at], path[at + 1]];
      if (at < 0 || (next === row && this.frame[row] < frame)) continue;
      const share = this.frame[next] === frame + 1 ? moment - frame : 0;
      const isFocused = isInFocus(row);
      (isFocused && this.frame[row] === frame ? present : pale).add(row, next, share);
      if (isFocused && this.novel?.[row]) novel.add(row, next, share);
      if (!isFocused || !this.hasPaths) continue;
      for (let i = Math.max(0, at - TAIL_READINGS); i <= at; i++) tails.add(path[i]);
      tails.add(row, next, share);
      tails.gap();
    }
    return { present, pale, novel, tails };
  }

  // A path's runs of one value, as { first, last }.
  episodes(path, value) {
    const runs = [];
    for (const row of path) {
      const run = runs.at(-1);
      if (run && value(run.first) === value(row)) run.last = row;
      else runs.push({ first: row, last: row });
    }
    return runs;
  }
}
