// A panel's data: unpacking it, and finding where its points are at a given time.

const ARRAYS = { uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, float32: Float32Array, float64: Float64Array };
const TAIL_READINGS = 6;

function unpack(key, value) {
  if (!value?.base64 && value?.base64 !== "") return value;
  const text = atob(value.base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new ARRAYS[value.dtype](bytes.buffer);
}

// A column with one entry per unit repeats for every frame.
const entry = (column, row) => column[row % column.length];

// In row order, the last class of a sorted table would cover the others.
function shuffled(count) {
  const order = Uint32Array.from({ length: count }, (_, i) => i);
  for (let i = count - 1, state = 1; i > 0; i--) {
    state = (state * 48271) % 2147483647;
    const j = state % (i + 1);
    [order[i], order[j]] = [order[j], order[i]];
  }
  return order;
}

// Each unit's rows in order of time. A still map has none: every row is its own unit.
function pathsOf({ time, points }) {
  const paths = Array.from({ length: time.units }, () => []);
  time.frame.forEach((_, row) => Number.isNaN(points[0][row]) || paths[entry(time.unit, row)].push(row));
  for (const path of paths) path.sort((a, b) => time.frame[a] - time.frame[b]);
  return Array.from(shuffled(time.units), (unit) => paths[unit]);
}

// The position in a path of the last reading at or before a frame; -1 if there is none.
function lastReading(path, frames, frame) {
  let [low, high] = [0, path.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (frames[path[middle]] <= frame) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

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

// What to draw at `moment`, a frame number that is fractional while playing. `waiting` units have no
// reading in this frame but will have another.
function marksAt(data, order, moment, isShown, withTails) {
  const [present, waiting, novel, tails] = [0, 1, 2, 3].map(() => new Marks(data.points));
  const put = (marks, row, next, share) => {
    marks.add(row, next, share);
    if (data.novel?.[row]) novel.add(row, next, share);
  };
  if (!data.time) {
    for (const row of order) if (isShown(row) && !Number.isNaN(data.points[0][row])) put(present, row);
    return { present, waiting, novel, tails };
  }
  const frames = data.time.frame;
  const frame = Math.floor(moment);
  for (const path of order) {
    const at = lastReading(path, frames, frame);
    const [row, next = row] = [path[at], path[at + 1]];
    if (at < 0 || !isShown(row) || (next === row && frames[row] < frame)) continue;
    const share = frames[next] === frame + 1 ? moment - frame : 0;
    put(frames[row] === frame ? present : waiting, row, next, share);
    if (!withTails) continue;
    for (let i = Math.max(0, at - TAIL_READINGS); i <= at; i++) tails.add(path[i]);
    tails.add(row, next, share);
    tails.gap();
  }
  return { present, waiting, novel, tails };
}
