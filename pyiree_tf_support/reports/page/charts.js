"use strict";
// Draws an outcome's error_map. Blues are within the tolerance, and warm colours are past it.

const GRADE_COLOURS = [
  "#dfe4ea", "#c3d9ee", "#8fb9de", "#5590c6", "#fbc75d",
  "#f59238", "#e2562b", "#b92327", "#7d0d20", "#7a3bb3",
];
const GRADE_LABELS = [
  "equal", "≤0.01×", "≤0.1×", "≤1×", "≤10×", "≤100×", "≤10³×", "≤10⁴×", "more", "NaN, ∞",
];
const CHART_WIDTH = 480;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function chart(name, width, height, shapes) {
  const viewBox = `0 0 ${width} ${height}`;
  return shape("svg", { class: name, width, viewBox, role: "img", "aria-label": name }, ...shapes);
}

function gradeLabel(errors, grade) {
  return errors.exact ? GRADE_LABELS[grade].replace("×", "") : GRADE_LABELS[grade];
}

function histogram(errors) {
  const grades = errors.exact ? [0, 4, 5, 6, 7, 8] : [...GRADE_LABELS.keys()];
  const step = CHART_WIDTH / grades.length;
  const base = 100;
  // On a linear scale, one wrong element among a million would not show.
  const tallest = Math.log1p(Math.max(...errors.counts));
  const shapes = grades.flatMap((grade, position) => {
    const count = errors.counts[grade];
    const height = Math.max(2, (84 * Math.log1p(count)) / tallest);
    const centre = { x: (position + 0.5) * step, "text-anchor": "middle" };
    const bar = { x: position * step + 3, y: base - height, width: step - 6, height };
    return [
      shape("rect", { ...bar, fill: GRADE_COLOURS[grade], "data-count": count }),
      shape("text", { ...centre, y: base - height - 4 }, count ? String(count) : ""),
      shape("text", { ...centre, y: base + 14 }, gradeLabel(errors, grade)),
    ];
  });
  return chart("histogram", CHART_WIDTH, base + 20, shapes);
}

function heatMap(errors) {
  const [height, width] = errors.layout;
  const [blockRows, blockColumns] = errors.block;
  const columns = errors.rows[0].length;
  const total = errors.counts.reduce((sum, count) => sum + count);
  const cellWidth = Math.min(30, CHART_WIDTH / columns);
  const cellHeight = Math.min(cellWidth, 160 / errors.rows.length);
  const span = (index, block, size) =>
    block > 1 ? `${index * block}–${Math.min(size, (index + 1) * block) - 1}` : index;
  const shapes = [];
  errors.rows.forEach((row, y) => {
    [...row].forEach((grade, x) => {
      if (blockRows === 1 && total <= y * width + x * blockColumns) return;
      const place = `row ${span(y, blockRows, height)}, column ${span(x, blockColumns, width)}`;
      const box = { x: x * cellWidth, y: y * cellHeight, fill: GRADE_COLOURS[grade] };
      const size = { width: cellWidth - 0.6, height: cellHeight - 0.6, "data-grade": grade };
      const tip = shape("title", {}, `${place}: ${gradeLabel(errors, grade)}`);
      shapes.push(shape("rect", { ...box, ...size }, tip));
    });
  });
  return chart("heat-map", columns * cellWidth, errors.rows.length * cellHeight, shapes);
}

// One column for each op of a file, in the order in which they run. A lower mark is a larger error.
function layerChart({ points, cells: [, ...rows] }) {
  const [width, height, left, top, base] = [960, 250, 44, 24, 190];
  const finite = points.flatMap(([own, soFar]) => [own, soFar]).filter((value) => value < 200);
  const most = Math.ceil(Math.max(10, ...finite) / 10) * 10;
  const least = Math.max(-20, Math.floor(Math.min(0, ...finite) / 10) * 10);
  const step = (width - left - 10) / points.length;
  const x = (index) => left + (index + 0.5) * step;
  const y = (value) =>
    base - ((base - top) * (Math.min(most, Math.max(least, value)) - least)) / (most - least);
  const shapes = [];
  for (let level = least; level <= most; level += most - least > 80 ? 20 : 10) {
    shapes.push(
      shape("line", { class: "grid", x1: left, x2: width - 10, y1: y(level), y2: y(level) }),
      shape("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, `${level} dB`),
    );
  }
  const line = points.map(([, soFar], index) => `${x(index)},${y(soFar)}`).join(" ");
  shapes.push(shape("polyline", { class: "so-far", points: line }));
  const drops = points.map(([own, soFar], i) => Math.min(most, i ? points[i - 1][1] : most) - soFar);
  const steepest = drops.indexOf(Math.max(...drops.slice(1)), 1);
  let free = 0;
  points.forEach(([own, , clipped, finding], index) => {
    const column = { x: x(index) - step / 2, width: step };
    const tip = shape("title", {}, rows[index].join(", "));
    const tall = 30 * Math.sqrt(clipped ?? 0);
    shapes.push(
      shape("rect", { ...column, class: finding ? "marked" : "", y: top, height: base - top }, tip),
      shape("rect", { ...column, class: "clipped", y: base + 34 - tall, height: tall }),
      shape("circle", { class: "own", cx: x(index), cy: y(own), r: Math.min(4, step / 2 + 1) }),
    );
    const label = `${rows[index][0].slice(-32)}${finding ? `: ${finding}` : ""}`;
    const start = Math.max(left, Math.min(x(index) - 3 * label.length, width - 6 * label.length));
    const isNamed = finding || (index === steepest && !points.some((point) => point[3]));
    if (isNamed && start >= free) {
      shapes.push(shape("text", { class: "label", x: start, y: top - 8 }, label));
      free = start + 6.5 * label.length;
    }
  });
  const legend = "━ signal-to-noise ratio so far    ● of the op alone    ▮ share of values clipped";
  shapes.push(shape("text", { class: "legend", x: left, y: height - 6 }, legend));
  return chart("layers", width, height, shapes);
}
