// The charts of an outcome. Blues are within the tolerance, and warm colours are past it.

const GRADE_LABELS = [
  "equal", "≤0.01×", "≤0.1×", "≤1×", "≤10×", "≤100×", "≤10³×", "≤10⁴×", "more", "NaN, ∞",
];
const FIRST_WRONG_GRADE = 4;

// A chart is drawn for the room that it has, since scaling it down would shrink its text too.
const roomFor = (most) => Math.max(240, Math.min(most, document.body.clientWidth - 56));

function chart(name, label, width, height, shapes) {
  const attributes = { class: name, width, viewBox: `0 0 ${width} ${height}`, "aria-label": label };
  return shape("svg", { ...attributes, role: "img" }, ...shapes);
}

function gradeLabel(errors, grade) {
  return errors.exact ? GRADE_LABELS[grade].replace("×", "") : GRADE_LABELS[grade];
}

function histogram(errors) {
  const grades = errors.exact ? [0, 4, 5, 6, 7, 8] : [...GRADE_LABELS.keys()];
  // On a linear scale, one wrong element among a million would not show.
  const longest = Math.log1p(Math.max(...errors.counts));
  const rows = grades.flatMap((grade) => {
    const count = errors.counts[grade];
    const bar = element("span", `bar grade-${grade}`);
    bar.style.width = `${(75 * Math.log1p(count)) / longest}%`;
    bar.dataset.count = count;
    const figure = element("span", "", bar, count && count.toLocaleString("en"));
    return [element("span", "", gradeLabel(errors, grade)), figure];
  });
  return element("div", "histogram", rows);
}

// Says which elements of the output a cell of the map stands for, and how far off they are.
function describeCell(errors, total, y, x) {
  const [[height, width], [blockRows, blockColumns]] = [errors.layout, errors.block];
  const given = errors.output.match(/\[([\d,]*)\]$/)?.[1] ?? String(total);
  const sizes = given.split(",").filter(Boolean).map(Number);
  const index = (row, column) => {
    let rest = Math.min(row * width + column, total - 1);
    const parts = [...sizes].reverse().map((size) => {
      const part = rest % size;
      rest = Math.floor(rest / size);
      return part;
    });
    return `[${parts.reverse().join(", ")}]`;
  };
  const last = (position, block, size) => Math.min(size, (position + 1) * block) - 1;
  const from = index(y * blockRows, x * blockColumns);
  const to = index(last(y, blockRows, height), last(x, blockColumns, width));
  const grade = Number(errors.rows[y][x]);
  const [label, unit] = [gradeLabel(errors, grade), errors.exact ? "" : " the tolerance"];
  const beyond = `off by more than ${gradeLabel(errors, 7).slice(1)}${unit}`;
  const size = { 0: label, 8: beyond, 9: "NaN or ∞" }[grade] ?? `off by ${label}${unit}`;
  return `${from === to ? from : `The worst in the block ${from} to ${to}`}: ${size}`;
}

function axisLabels(count, cellSize, block, room, label) {
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(room / cellSize)));
  const positions = [...Array(count).keys()].filter((position) => position % every === 0);
  return positions.map((position) => label((position + 0.5) * cellSize, String(position * block)));
}

function heatMap(errors) {
  const [[height, width], [blockRows, blockColumns]] = [errors.layout, errors.block];
  const [rows, columns] = [errors.rows.length, errors.rows[0].length];
  const total = errors.counts.reduce((sum, count) => sum + count);
  const [left, top] = [8 + 7 * String(height).length, 18];
  const cellWidth = Math.min(30, (roomFor(520) - left - 12) / columns);
  const cellHeight = Math.min(cellWidth, 160 / rows);
  const size = { width: cellWidth - 0.6, height: cellHeight - 0.6 };
  const cells = errors.rows
    .flatMap((row, y) => [...row].map((grade, x) => ({ y, x, grade: Number(grade) })))
    .filter(({ y, x }) => y * blockRows * width + x * blockColumns < total);
  const corner = ({ y, x }) => ({ x: left + x * cellWidth, y: top + y * cellHeight });
  const cursor = shape("rect", { class: "cursor", ...size });
  const readout = element("p", "position");
  readout.role = "status";
  let current;
  const select = (cell) => {
    current = cell ?? current;
    for (const [name, value] of Object.entries(corner(current))) cursor.setAttribute(name, value);
    readout.textContent = describeCell(errors, total, current.y, current.x);
  };
  const boxes = cells.map((cell) => {
    const box = shape("rect", { ...corner(cell), ...size, class: `cell grade-${cell.grade}` });
    box.onpointerover = () => select(cell);
    return box;
  });
  const labels = [
    ...axisLabels(columns, cellWidth, blockColumns, 14 + 7 * String(width).length, (x, text) =>
      shape("text", { class: "column", x: left + x, y: top - 6, "text-anchor": "middle" }, text),
    ),
    ...axisLabels(rows, cellHeight, blockRows, 16, (y, text) =>
      shape("text", { class: "row", x: left - 5, y: top + y + 4, "text-anchor": "end" }, text),
    ),
  ];
  const extent = [left + columns * cellWidth + 12, top + rows * cellHeight + 6];
  const map = chart("heat-map", "Where the errors are", ...extent, [...boxes, ...labels, cursor]);
  Object.assign(map, { tabIndex: 0, role: "application" });
  map.onkeydown = (event) => {
    const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
    const step = steps[event.key];
    if (event.altKey || event.metaKey || !(step || event.key === "Enter")) return;
    event.preventDefault();
    const next = cells.indexOf(current) + 1;
    const isBeside = ({ y, x }) => y === current.y + step[0] && x === current.x + step[1];
    const isWrong = (cell) => cell.grade >= FIRST_WRONG_GRADE;
    select([...cells.slice(next), ...cells.slice(0, next)].find(step ? isBeside : isWrong));
  };
  select(cells.reduce((worst, cell) => (cell.grade > worst.grade ? cell : worst)));
  const keys = "Point at a cell or use the arrow keys. Enter goes to the next wrong one.";
  return [map, readout, element("p", "faint keys", keys)];
}
