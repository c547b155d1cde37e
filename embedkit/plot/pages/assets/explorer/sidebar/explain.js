// What sets some rows apart from the others. The effect size is that of `embedkit.explain`.

const LARGEST_EFFECT = 100; // of a column that is constant on both sides
const ROUNDING = 1e-12;

// Means and variances of several columns, by Welford's updates. Missing values are skipped.
class Moments {
  constructor(width) {
    [this.counts, this.means, this.squares] = [0, 1, 2].map(() => new Float64Array(width));
  }

  add(j, value, times = 1) {
    if (Number.isNaN(value) || !times) return;
    const gap = value - this.means[j];
    this.means[j] += (gap * times) / (this.counts[j] += times);
    this.squares[j] += times * gap * (value - this.means[j]);
  }

  of(j) {
    return { mean: this.counts[j] ? this.means[j] : NaN, variance: this.squares[j] / this.counts[j] };
  }
}

function difference(chosen, others) {
  const gap = chosen.mean - others.mean;
  const spread = Math.max(Math.sqrt((chosen.variance + others.variance) / 2), Math.abs(gap) / LARGEST_EFFECT);
  const effect = Math.abs(gap) > ROUNDING * Math.abs(chosen.mean) ? gap / spread : 0;
  return { effect: effect || 0, mean: chosen.mean, meanAgainst: others.mean };
}

const largestFirst = (effects) =>
  effects.filter(({ effect }) => effect).sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect));

// `mask` is 1 for the chosen rows and 0 for the others.
function explainFeatures({ names, count, values, starts, columns }, mask) {
  const width = names.length;
  const sides = [new Moments(width), new Moments(width)];
  const sizes = [0, 0];
  const stored = sides.map(() => new Float64Array(width));
  mask.forEach((side, position) => {
    const row = position % count;
    sizes[side]++;
    const [first, end] = starts ? [starts[row], starts[row + 1]] : [row * width, (row + 1) * width];
    for (let i = first; i < end; i++) {
      const j = starts ? columns[i] : i - first;
      sides[side].add(j, values[i]);
      stored[side][j]++;
    }
  });
  // What a sparse matrix does not store is zero.
  sides.forEach((moments, side) => names.forEach((_, j) => moments.add(j, 0, sizes[side] - stored[side][j])));
  return largestFirst(
    names.map((name, j) => ({ name, feature: j, ...difference(sides[1].of(j), sides[0].of(j)) })),
  );
}

// A column of classes counts by the class that is most overrepresented.
function explainColumns(columns, mask) {
  const effects = columns.map((column) => {
    const { name, numbers, coloring } = column;
    if (!coloring.legend) {
      const sides = [new Moments(1), new Moments(1)];
      if (numbers) mask.forEach((side, row) => sides[side].add(0, entry(numbers, row)));
      return { name, column, ...difference(sides[1].of(0), sides[0].of(0)) };
    }
    const [counts, sizes] = [[0, 1].map(() => new Float64Array(coloring.colors.length)), [0, 0]];
    mask.forEach((side, row) => {
      counts[side][entry(coloring.codes, row)]++;
      sizes[side]++;
    });
    const share = (side, code) => {
      const mean = counts[side][code] / sizes[side];
      return { mean, variance: mean * (1 - mean) };
    };
    const classes = Object.entries(coloring.legend).map(([code, label]) => ({
      name: `${name} ${label}`,
      column,
      isShare: true,
      ...difference(share(1, code), share(0, code)),
    }));
    return classes.reduce((best, other) => (other.effect > best.effect ? other : best), { effect: 0 });
  });
  return largestFirst(effects);
}

function featureValue({ names, count, values, starts, columns }, position, j) {
  const row = position % count;
  if (!starts) return values[row * names.length + j];
  const at = columns.subarray(starts[row], starts[row + 1]).indexOf(j);
  return at < 0 ? 0 : values[starts[row] + at];
}

// A feature as a column to colour by.
function featureColumn(features, j, colors) {
  const values = new Float64Array(features.count).map((_, row) => featureValue(features, row, j));
  const known = values.filter(Number.isFinite);
  const [low, high] = [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
  const missing = colors.length - 1;
  const codes = Uint8Array.from(values, (value) =>
    Number.isFinite(value) ? Math.round(((value - low) / (high - low)) * (missing - 1)) : missing,
  );
  return {
    name: features.names[j],
    coloring: { name: features.names[j], colors, codes, limits: [low, high] },
  };
}
