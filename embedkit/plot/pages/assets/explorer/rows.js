// A panel's rows: their columns, and the search through them.

const TOOLTIP_FIELDS = 10;
const THUMBNAIL_PIXELS = 112;

// A column with one entry per unit repeats for every frame.
const entry = (column, row) => column[row % column.length];

function rowsWhere(count, test) {
  const rows = new Uint32Array(count);
  let found = 0;
  for (let row = 0; row < count; row++) if (test(row)) rows[found++] = row;
  return rows.subarray(0, found);
}

// Cells are numbers, or codes into a list of labels.
function columnOf(name, { numbers, codes, labels, inOrder }, more = {}) {
  const value = numbers ? (row) => entry(numbers, row) : (row) => labels[entry(codes, row)];
  return {
    name,
    numbers,
    codes,
    labels,
    value,
    rank: inOrder ? (row) => entry(codes, row) : undefined,
    ...more,
  };
}

class Rows {
  // `leading` names the columns that say which row this is.
  constructor({ points, columns, thumbnails }, shared, leading = []) {
    this.count = points[0].length;
    this.thumbnails = thumbnails;
    const all = columns.map(({ name, cells, coloring, names }) =>
      columnOf(name, shared[cells], { coloring: shared[coloring], names }),
    );
    const position = {
      name: all.some(({ name }) => name === "row") ? "position" : "row",
      value: (row) => row,
    };
    this.leading = leading.map((name) => all.find((column) => column.name === name)).filter(Boolean);
    const others = all.filter((column) => !this.leading.includes(column));
    this.columns = this.leading.length ? [...this.leading, ...others, position] : [position, ...others];
    if (!this.leading.length) this.leading = [position];
  }

  named(name) {
    return this.columns.find((column) => column.name === name);
  }

  fields(row, columns = this.columns) {
    return columns.map(({ name, value }) => [name, formatCell(value(row))]).filter(([, text]) => text !== "");
  }

  title(row) {
    return this.fields(row, this.leading)
      .map((pair) => pair.join(" "))
      .join(", ");
  }

  // The first columns, and the one that gives the colours.
  tooltipFields(row, colorName) {
    return this.fields(row).filter(([name], i) => i < TOOLTIP_FIELDS || name === colorName);
  }

  thumbnail(row, pixels = THUMBNAIL_PIXELS) {
    if (!this.thumbnails) return null;
    const { count, width, height, tiles, sheets } = this.thumbnails;
    const index = row % count;
    const zoom = pixels / Math.max(width, height);
    const [w, h] = [Math.round(width * zoom), Math.round(height * zoom)];
    const node = element("div", { className: "thumbnail" });
    Object.assign(node.style, {
      width: `${w}px`,
      height: `${h}px`,
      backgroundImage: `url(${sheets[Math.floor(index / tiles ** 2)]})`,
      backgroundSize: `${w * tiles}px ${h * tiles}px`,
      backgroundPosition: `${-w * (index % tiles)}px ${-h * (Math.floor(index / tiles) % tiles)}px`,
    });
    return node;
  }

  // A whole id wins, so that "7" finds unit 7 and not 17.
  // Otherwise a text must hold the query, or a number equal it.
  search(query) {
    const wanted = query.normalize().toLowerCase();
    const matching = (columns, fits) => {
      const tests = columns.map(({ labels, codes, value }) => {
        if (!labels) return (row) => value(row) === Number(wanted);
        const hits = labels.map((label) => fits(label.normalize().toLowerCase()));
        return (row) => hits[entry(codes, row)];
      });
      return rowsWhere(this.count, (row) => tests.some((test) => test(row)));
    };
    const [id] = this.leading;
    const byId = id.numbers || id.labels ? matching([id], (text) => text === wanted) : [];
    return byId.length ? byId : matching(this.columns, (text) => text.includes(wanted));
  }
}
