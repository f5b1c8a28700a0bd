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

// One column for each op of a file, in the order in which they run. A lower mark is a larger error.
function layerChart({ points, cells: [, ...rows] }) {
  const isClipped = points.some(([, , clipped]) => clipped);
  const [width, left, top, base] = [roomFor(960), 50, 24, 190];
  const height = base + (isClipped ? 54 : 22);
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
  // The ops are named if their names fit, and else numbered as in the table.
  const isRoomy = rows.every(([name]) => 6.5 * name.length < step);
  const tick = (at, text) => {
    const place = { class: "op", x: left + at, y: base + 17, "text-anchor": "middle" };
    return shape("text", place, isRoomy ? rows[text][0] : `${Number(text) + 1}`);
  };
  shapes.push(...axisLabels(points.length, step, 1, isRoomy ? 0 : 40, tick));
  const line = points.map(([, soFar], index) => `${x(index)},${y(soFar)}`).join(" ");
  const marks = [shape("polyline", { class: "so-far", points: line })];
  const drops = points.map(([, soFar], i) => Math.min(most, i ? points[i - 1][1] : most) - soFar);
  const steepest = drops.indexOf(Math.max(...drops.slice(1)), 1);
  let free = 0;
  points.forEach(([own, , clipped, finding], index) => {
    const column = { x: x(index) - step / 2, width: step };
    const tip = shape("title", {}, rows[index].join(", "));
    const tall = 30 * Math.sqrt(clipped ?? 0);
    shapes.push(
      shape("rect", { ...column, class: finding ? "marked" : "", y: top, height: base - top }, tip),
      shape("rect", { ...column, class: "clipped", y: base + 52 - tall, height: tall }),
    );
    const r = Math.min(4, step / 2 + 1);
    marks.push(shape("circle", { class: "own", cx: x(index), cy: y(own), r }));
    const label = `${rows[index][0].slice(-32)}${finding ? `: ${finding}` : ""}`;
    const start = Math.max(left, Math.min(x(index) - 3 * label.length, width - 6 * label.length));
    const isNamed = finding || (index === steepest && !points.some((point) => point[3]));
    if (isNamed && start >= free) {
      shapes.push(shape("text", { class: "label", x: start, y: top - 8 }, label));
      free = start + 6.5 * label.length;
    }
  });
  const key = (mark, name, text) => element("span", "", element("span", name, mark), ` ${text}`);
  const legend = [
    key("━", "so-far", "signal-to-noise ratio so far"),
    key("●", "faint", "of the op alone"),
    isClipped && key("▮", "warn", "share of values clipped"),
  ];
  const label = "The signal-to-noise ratio at each op. The table below has the figures.";
  const drawn = chart("layers", label, width, height, [...shapes, ...marks]);
  return [drawn, element("p", "legend", legend)];
}
