// Recognises a square or cubic lattice from its bonds alone, so that files show as lattices too.

/** A site's coordinates, fastest first, where sites are numbered row by row. */
export function coordinates(site, sides) {
  return sides.map((side) => {
    const place = site % side;
    site = Math.floor(site / side);
    return place;
  });
}

function fits(sides, { rows, cols }) {
  return rows.every((row, bond) => {
    const [from, to] = [coordinates(row, sides), coordinates(cols[bond], sides)];
    const gaps = sides.map((side, axis) => Math.abs(from[axis] - to[axis]));
    const moved = gaps.filter((gap) => gap > 0).length;
    return moved <= 1 && gaps.every((gap, axis) => gap <= 1 || gap === sides[axis] - 1);
  });
}

/** The sides, fastest first, or null. Neighbours differ in number by a stride, or by a wrap around. */
export function latticeSides(n, pairs) {
  const gaps = new Set(pairs.rows.map((row, bond) => Math.abs(pairs.cols[bond] - row)));
  if (gaps.size > 7 || pairs.rows.length < 1.2 * n) return null;
  const strides = [...gaps].filter((gap) => gap > 1 && n % gap === 0);
  const flat = strides.map((width) => [width, n / width]);
  const cubic = strides.flatMap((width) => strides.map((plane) => [width, plane / width, n / plane]));
  const isWhole = (sides) => sides.every((side) => Number.isInteger(side) && side > 2);
  return [...flat, ...cubic].find((sides) => isWhole(sides) && fits(sides, pairs)) ?? null;
}
