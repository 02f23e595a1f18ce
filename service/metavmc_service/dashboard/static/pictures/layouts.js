// Where each variable goes. A layout is {points, size}: [x, y] for each, and a mark's width in the same units.

import { coordinates } from "./lattice.js";

const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));
const ASPECT = 1.6;
const EPOCHS = 15;

const range = (count) => Array.from({ length: count }, (_, index) => index);

/** The number from 1 to `most` that gives the smallest picture, where `extent` gives its width and height. */
function snuggest(most, extent) {
  const size = (count) => Math.max(extent(count)[0] / ASPECT, extent(count)[1]);
  return range(most).reduce((best, k) => (size(k + 1) < size(best) ? k + 1 : best), 1);
}

/** A long strip wraps like a line of text. The planes of a cubic lattice lie side by side. */
export function latticeLayout(n, sides) {
  const [width, height, planes] = sides;
  const sites = range(n).map((site) => coordinates(site, sides));
  if (planes) {
    const across = snuggest(planes, (count) => [
      count * (width + 1),
      Math.ceil(planes / count) * (height + 1),
    ]);
    const place = ([x, y, plane]) => [
      x + (plane % across) * (width + 1),
      y + Math.floor(plane / across) * (height + 1),
    ];
    return { points: sites.map(place), size: 1, isGrid: true };
  }
  const [length, depth] = [Math.max(width, height), Math.min(width, height)];
  const lines = length > 4 * depth ? snuggest(length, (count) => [length / count, count * (depth + 1)]) : 1;
  const line = Math.ceil(length / lines);
  const place = ([x, y]) => [x % line, y + Math.floor(x / line) * (depth + 1)];
  return {
    points: sites.map((site) => place(height > width ? site.reverse() : site)),
    size: 1,
    isGrid: true,
    lines,
  };
}

export function mosaicLayout(n) {
  const width = Math.ceil(Math.sqrt(ASPECT * n));
  return {
    points: range(n).map((index) => [index % width, Math.floor(index / width)]),
    size: 1,
    isGrid: true,
  };
}

/** A disc for each value, filled like a sunflower. */
export function groupLayout(values) {
  const groups = [...Map.groupBy(range(values.length), (index) => values[index])].sort(([a], [b]) => a - b);
  const radius = Math.sqrt(Math.max(...groups.map(([, members]) => members.length))) + 1;
  const ring = groups.length > 1 ? (1.3 * radius) / Math.sin(Math.PI / groups.length) : 0;
  const points = [];
  groups.forEach(([, members], group) => {
    const turn = Math.PI + (2 * Math.PI * group) / groups.length;
    members.forEach((member, place) => {
      const [distance, angle] = [Math.sqrt(place + 0.5), place * GOLDEN_ANGLE];
      points[member] = [
        ring * Math.cos(turn) + distance * Math.cos(angle),
        ring * Math.sin(turn) + distance * Math.sin(angle),
      ];
    });
  });
  return { points, size: 0.95 };
}

/** The fewest edges between each two vertices. Parts that do not touch are set just beyond the farthest. */
function hops(n, { rows, cols }) {
  const neighbours = range(n).map(() => []);
  rows.forEach((row, edge) => {
    neighbours[row].push(cols[edge]);
    neighbours[cols[edge]].push(row);
  });
  const table = new Int16Array(n * n).fill(-1);
  let farthest = 1;
  for (let source = 0; source < n; source++) {
    const own = table.subarray(source * n, (source + 1) * n);
    const queue = [source];
    own[source] = 0;
    for (const vertex of queue) {
      for (const next of neighbours[vertex])
        if (own[next] < 0) ((own[next] = own[vertex] + 1), queue.push(next));
    }
    farthest = Math.max(farthest, own[queue.at(-1)]);
  }
  return [table.map((count) => (count < 0 ? Math.ceil(0.7 * farthest) + 1 : count)), farthest];
}

/** Distances on the page follow those in the graph: gradient descent on the stress, one pair at a time. */
export function graphLayout(n, pairs) {
  const [distances, farthest] = hops(n, pairs);
  let seed = 1; // The same graph always gets the same picture.
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const [x, y] = [0, 1].map(() => Float64Array.from(range(n), random));
  const moves = Math.max(20_000, (n * n) / 2);
  for (let epoch = 0; epoch < EPOCHS; epoch++) {
    const rate = farthest ** 2 * (0.05 / farthest ** 2) ** (epoch / (EPOCHS - 1));
    for (let move = 0; move < moves; move++) {
      const i = Math.floor(random() * n);
      const j = Math.floor(random() * n);
      if (i === j) continue;
      const wanted = distances[i * n + j];
      const dx = x[i] - x[j];
      const dy = y[i] - y[j];
      const pull =
        (Math.min(1, rate / (wanted * wanted)) * (1 - wanted / (Math.sqrt(dx * dx + dy * dy) || 1))) / 2;
      x[i] -= pull * dx;
      y[i] -= pull * dy;
      x[j] += pull * dx;
      y[j] += pull * dy;
    }
  }
  const spread = (values) => Math.max(...values) - Math.min(...values);
  const [long, tall] = spread(x) >= spread(y) ? [x, y] : [y, x];
  const widening = Math.min(1.5, Math.max(1, (ASPECT * spread(tall)) / spread(long) || 1));
  return {
    points: range(n).map((k) => [widening * long[k], tall[k]]),
    size: (0.26 * (spread(long) || 1)) / Math.sqrt(n),
  };
}
