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
