// A row's neighbours: in the data if the page was given them, and otherwise on the map.

const MAP_NEIGHBORS = 5;

// They are rows of the reference, if the map has one.
function neighborsOf({ points, reference, neighbors }, row) {
  const among = (reference ?? { points }).points;
  if (neighbors) {
    const k = neighbors.length / points[0].length;
    const rows = Array.from(neighbors.subarray(k * row, k * row + k), (code) => code - 1).filter(
      (other) => other >= 0,
    );
    return { rows, among, heading: reference ? "Nearest reference rows" : "Nearest rows in the data" };
  }
  const nearest = [];
  for (let other = 0; other < among[0].length; other++) {
    let distance = 0;
    for (let k = 0; k < among.length; k++) distance += (among[k][other] - points[k][row]) ** 2;
    if ((!reference && other === row) || !(distance < (nearest[MAP_NEIGHBORS - 1]?.distance ?? Infinity)))
      continue;
    nearest.push({ other, distance });
    nearest.sort((a, b) => a.distance - b.distance).splice(MAP_NEIGHBORS);
  }
  const heading = reference ? "Nearest reference rows on the map" : "Nearest rows on the map";
  return { rows: nearest.map(({ other }) => other), among, heading };
}
