// <spin-canvas>: draws a scene, {key, layout, colorOf, nameOf, edges}. Edges are [{color, pairs, isAlarm}].

import { color } from "../lib/theme.js";

const MARGIN = 10;
const LARGEST_MARK = 18;

function fitted({ points, size, isGrid }, width, height) {
  const extremes = (axis) =>
    ["min", "max"].map((pick) =>
      points.reduce((most, point) => Math[pick](most, point[axis]), points[0][axis]),
    );
  const [[left, right], [top, bottom]] = [extremes(0), extremes(1)];
  const scale = Math.min(
    (width - 2 * MARGIN) / (right - left + size),
    (height - 2 * MARGIN) / (bottom - top + size),
  );
  const places = points.map(([x, y]) => [
    width / 2 + scale * (x - (left + right) / 2),
    height / 2 + scale * (y - (top + bottom) / 2),
  ]);
  return [places, isGrid ? scale : Math.max(1.5, Math.min(LARGEST_MARK, scale * size))];
}

function drawMarks(pen, { layout, colorOf }, places, size) {
  const side = size >= 6 ? size - Math.max(1, 0.1 * size) : size + 0.3;
  Object.assign(pen, { globalAlpha: 1, strokeStyle: color("surface"), lineWidth: size / 9 });
  places.forEach(([x, y], index) => {
    pen.fillStyle = colorOf(index);
    pen.beginPath();
    if (layout.isGrid) pen.roundRect(x - side / 2, y - side / 2, side, side, size >= 6 ? side / 6 : 0);
    else pen.arc(x, y, size / 2, 0, 2 * Math.PI);
    pen.fill();
    if (!layout.isGrid && size >= 7) pen.stroke();
  });
}

/** Many edges are drawn fainter, so that they show as a density. */
function drawEdges(pen, { color: ink, pairs, isAlarm }, places, total) {
  const crowd = isAlarm ? pairs.length : total;
  Object.assign(pen, {
    strokeStyle: ink,
    lineWidth: crowd < 400 ? 1.5 : 1,
    globalAlpha: Math.max(0.015, isAlarm ? Math.min(1, 4 / Math.sqrt(crowd)) : Math.min(0.7, 400 / crowd)),
  });
  for (const [from, to] of pairs) {
    pen.beginPath();
    pen.moveTo(...places[from]);
    pen.lineTo(...places[to]);
    pen.stroke();
  }
}

/** On a lattice, a bar across the border between two cells. Bonds that wrap around or join planes get none. */
function drawBonds(pen, { color: ink, pairs }, places, size) {
  Object.assign(pen, { strokeStyle: ink, lineWidth: Math.max(1, size / 6), lineCap: "round" });
  pen.beginPath();
  for (const [from, to] of pairs) {
    const [[x, y], [dx, dy]] = [places[from], [0, 1].map((axis) => places[to][axis] - places[from][axis])];
    if (Math.hypot(dx, dy) > 1.1 * size) continue;
    pen.moveTo(x + 0.25 * dx, y + 0.25 * dy);
    pen.lineTo(x + 0.75 * dx, y + 0.75 * dy);
  }
  pen.stroke();
}

class SpinCanvas extends HTMLElement {
  #canvas = document.createElement("canvas");
  #resizing = new ResizeObserver(() => this.#draw());
  #scene;
  #places = [];

  set scene(scene) {
    const isNew = scene.key !== this.#scene?.key;
    this.#scene = scene;
    if (isNew) this.#draw();
  }

  connectedCallback() {
    this.append(this.#canvas);
    this.#resizing.observe(this);
    this.#canvas.onmousemove = ({ offsetX, offsetY }) => {
      const distances = this.#places.map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
      const nearest = distances.reduce(
        (best, distance, index) => (distance < distances[best] ? index : best),
        0,
      );
      this.title = distances[nearest] < LARGEST_MARK ? this.#scene.nameOf(nearest) : "";
    };
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
  }

  image() {
    return new Promise((resolve) => this.#canvas.toBlob(resolve));
  }

  #draw() {
    const [scene, width, height, density] = [
      this.#scene,
      this.clientWidth,
      this.clientHeight,
      Math.max(2, devicePixelRatio),
    ];
    if (!width) return;
    Object.assign(this.#canvas, { width: width * density, height: height * density });
    const pen = this.#canvas.getContext("2d");
    pen.scale(density, density);
    pen.fillStyle = color("surface");
    pen.fillRect(0, 0, width, height);
    const [places, size] = fitted(scene.layout, width, height);
    const edges = scene.edges();
    const total = edges.reduce((sum, { pairs }) => sum + pairs.length, 0);
    if (!scene.layout.isGrid) for (const kind of edges) drawEdges(pen, kind, places, total);
    drawMarks(pen, scene, places, size);
    if (scene.layout.isGrid) for (const kind of edges) drawBonds(pen, kind, places, size);
    this.#places = places;
  }
}

customElements.define("spin-canvas", SpinCanvas);
