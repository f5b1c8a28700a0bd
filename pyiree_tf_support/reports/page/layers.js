// The chart of a file's layers: a column for each op, in the order in which they run.

const FINDINGS = new Map([
  ["fault", "its kernel is faulty"],
  ["differs", "it differs from the source"],
  ["range", "its range does not suit the samples"],
]);
const LEAST_LISTED_SHARE = 0.02; // Smaller ones would lengthen the list, and are in the table.
const LEAST_DRAWN_CLIPPING = 0.0005; // The table gives less as 0.0%.
const MOST_LISTED = 6;
const EXACT_DB = 200; // From here on there is no error to draw, so the mark is at the top.
const LINE_HEIGHT = 14;
const LABEL_SLACK = 1.05; // A chart's text may be drawn a little wider than a canvas measures it.

const percent = (share) => (share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const isWrongOp = (op) => op.finding === "fault" || op.finding === "differs";

// A name stays whole if it fits on a line. Otherwise it breaks after a separator, if it can.
function nameOf(text) {
  const words = text.split(/( )/).map((word) => {
    const pieces = word.split(/(?<=[_/;@-])/).flatMap((piece) => [piece, element("wbr")]);
    return pieces.length > 2 ? element("span", "word", pieces.slice(0, -1)) : word;
  });
  return element("span", "name", words);
}

function meter(share) {
  const filled = element("span");
  filled.style.width = `${100 * Math.min(1, Math.max(0, share))}%`;
  return element("span", "meter", filled);
}

function opsOf({ points, cells: [columns, ...rows] }) {
  return points.map(([own, soFar, clipped, finding, share], index) => {
    const [name, type, ...texts] = rows[index];
    const figures = texts.map((text, at) => text !== "-" && `${columns[at + 2]} ${text}`);
    const told = [...figures, FINDINGS.get(finding)].filter(Boolean).join(", ");
    const description = `Op ${index + 1} of ${points.length}, ${name} (${type}): ${told}`;
    const [ownDb, soFarDb] = [own, soFar].map((value) => Number(value) || 0);
    const drawn = { ownDb, soFarDb, clipped: clipped >= LEAST_DRAWN_CLIPPING ? clipped : 0 };
    return { index, name, type, ...drawn, finding, share: share ?? 0, description };
  });
}

// The ops to look at: those that are wrong, and then the largest shares of the loss.
function culpritsOf(ops) {
  const ranked = [...ops].sort((a, b) => isWrongOp(b) - isWrongOp(a) || b.share - a.share);
  const isListed = (op, rank) => op.finding || op.share >= (rank ? LEAST_LISTED_SHARE : 1e-9);
  return ranked.filter(isListed);
}

function culpritList(culprits) {
  const listed = culprits.slice(0, MOST_LISTED);
  const largest = culprits.reduce((most, op) => (op.share > most.share ? op : most));
  if (!listed.includes(largest)) listed.push(largest);
  const items = listed.map((op) => {
    const remark = [`op ${op.index + 1}`, op.type, FINDINGS.get(op.finding)].filter(Boolean);
    const sign = isWrongOp(op) ? element("span", "bad", "✕") : op.share && percent(op.share);
    const name = element("span", "", nameOf(op.name), element("small", "", remark.join(" · ")));
    return element("li", "", element("span", "percent", sign), name, op.share && meter(op.share));
  });
  const more = culprits.length - items.length;
  const share = listed.reduce((sum, op) => sum + op.share, 0);
  const isSpread = share > 0 && 1 - share >= LEAST_LISTED_SHARE;
  const others = isSpread ? "The rest is spread over other ops." : more && `And ${more} more.`;
  const rest = others && element("li", "faint", element("span"), others);
  return element("ol", "culprits", items, rest);
}

// Returns a label in as many lines as it needs, as near to `centre` as the chart's edges allow.
function fittedLabel(text, centre, width) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = "600 11px system-ui, sans-serif";
  ruler.textRendering = "geometricPrecision";
  const widthOf = (line) => LABEL_SLACK * ruler.measureText(line).width + 8;
  const lines = [""];
  for (const piece of text.match(/[^ _/;]{1,20}[ _/;]?|./gsu)) {
    if (widthOf(lines.at(-1) + piece) > width) lines.push(piece);
    else lines[lines.length - 1] += piece;
  }
  const half = Math.max(...lines.map(widthOf)) / 2;
  const x = Math.max(half, Math.min(centre, width - half));
  const spans = lines.map((line) => shape("tspan", { x, dy: LINE_HEIGHT }, line));
  return shape("text", { class: "label", "text-anchor": "middle" }, ...spans);
}

// Where things lie in the chart. From the top: a label, the shares, the ratios, and the clipping.
function layerFrame(ops, named) {
  const [width, left, right] = [roomFor(760), 48, 20];
  const step = (width - left - right) / ops.length;
  const x = (index) => left + (index + 0.5) * step;
  const remark = named?.share ? percent(named.share) : named?.finding;
  const text = named && [named.name, remark].filter(Boolean).join(": ");
  const label = text && fittedLabel(text, x(named.index), width);
  const top = 8 + LINE_HEIGHT * (label?.children.length ?? 0);
  const sharesBase = top + (ops.some((op) => op.share) ? 76 : 0);
  const [ratiosTop, base] = [sharesBase + 14, sharesBase + 144];
  const height = base + (ops.some((op) => op.clipped) ? 54 : 24);
  const finite = ops.flatMap((op) => [op.ownDb, op.soFarDb]).filter((value) => value < EXACT_DB);
  // A few ops that are all but exact must not flatten the line of the others.
  const usual = finite.sort((a, b) => a - b)[Math.floor(0.9 * finite.length)] ?? 0;
  const most = Math.ceil(Math.max(10, Math.min(finite.at(-1) ?? 0, usual + 15)) / 10) * 10;
  const least = Math.max(-20, Math.floor(Math.min(0, ...finite) / 10) * 10);
  const within = (value) => Math.min(most, Math.max(least, value));
  const y = (value) => base - ((base - ratiosTop) * (within(value) - least)) / (most - least);
  return { width, height, left, right, step, top, sharesBase, base, least, most, label, x, y };
}

function layerAxes(ops, { width, left, right, step, base, least, most, y }) {
  const shapes = [];
  for (let level = least; level <= most; level += 10 * Math.ceil((most - least) / 70)) {
    shapes.push(
      shape("line", { class: "grid", x1: left, x2: width - right, y1: y(level), y2: y(level) }),
      shape("text", { x: left - 4, y: y(level) + 4, "text-anchor": "end" }, `${level} dB`),
    );
  }
  // The ops are named if their names fit, and else numbered as in the table.
  const isRoomy = ops.every(({ name }) => 7 * name.length < step);
  const tick = (at, text) => {
    const place = { class: "op", x: left + at, y: base + 17, "text-anchor": "middle" };
    return shape("text", place, isRoomy ? ops[text].name : `${Number(text) + 1}`);
  };
  return [...shapes, ...axisLabels(ops.length, step, 1, isRoomy ? 0 : 32, tick)];
}

function layerBars(ops, { width, height, left, right, step, top, sharesBase, x }) {
  const thick = Math.max(3, Math.min(28, step - 2));
  const bar = (name, op, foot, tall) => {
    const place = { x: x(op.index) - thick / 2, y: foot - tall, width: thick, height: tall };
    return shape("rect", { class: name, ...place });
  };
  const clipping = ops.filter((op) => op.clipped);
  const shapes = clipping.map((op) => bar("clipped", op, height - 2, 30 * Math.sqrt(op.clipped)));
  const caption = (text, y) => shape("text", { x: left - 4, y, "text-anchor": "end" }, text);
  if (clipping.length) shapes.push(caption("clipped", height - 4));
  const costly = ops.filter((op) => op.share).sort((a, b) => b.share - a.share);
  if (!costly.length) return shapes;
  const baseLine = { x1: left, x2: width - right, y1: sharesBase, y2: sharesBase };
  shapes.push(shape("line", { class: "grid", ...baseLine }), caption("share", sharesBase - 8));
  costly.forEach((op, rank) => {
    const tall = ((sharesBase - top - 18) * op.share) / costly[0].share;
    shapes.push(bar(rank ? "share" : "share largest", op, sharesBase, tall));
    // A figure that a larger bar would cover is left to the list.
    const isFar = (other) => Math.abs(other.index - op.index) * step > 26;
    if (costly.slice(0, rank).every(isFar) && op.share >= LEAST_LISTED_SHARE) {
      const place = { x: x(op.index), y: sharesBase - tall - 4, "text-anchor": "middle" };
      shapes.push(shape("text", { class: "percent", ...place }, percent(op.share)));
    }
  });
  return shapes;
}

// With no finding and no shares, the op to name is the one at which the ratio falls most.
function steepestOf(ops) {
  const capped = (op) => Math.min(EXACT_DB, op.soFarDb);
  const drop = (op) => capped(ops[op.index - 1]) - capped(op);
  return ops.slice(1).sort((a, b) => drop(b) - drop(a))[0];
}

function layerLegend(ops, { ranges_only: isOfRanges }) {
  const loss = isOfRanges ? "the loss from ranges" : "the loss";
  const key = (mark, name, text) => element("span", "", element("span", name, mark), ` ${text}`);
  return element(
    "p",
    "legend",
    ops.some((op) => op.share) && key("■", "share", `share of ${loss}`),
    key("━", "so-far", "signal-to-noise ratio so far"),
    key("●", "faint", "of the op alone"),
    ops.some((op) => op.clipped) && key("■", "clipped", "values clipped"),
  );
}

// Returns the index that a key leads to, or undefined for a key that the chart does not use.
function opAfterKey(key, current, ops, culprits) {
  const next = culprits[(culprits.indexOf(current) + 1) % culprits.length] ?? current;
  return {
    ArrowLeft: Math.max(0, current.index - 1),
    ArrowRight: Math.min(ops.length - 1, current.index + 1),
    Home: 0,
    End: ops.length - 1,
    Enter: next.index,
  }[key];
}

function layerChart(layers) {
  const ops = opsOf(layers);
  const culprits = culpritsOf(ops);
  const named = culprits[0] ?? steepestOf(ops);
  const frame = layerFrame(ops, named);
  const { step, top, base, x, y } = frame;
  const cursor = shape("line", { class: "cursor", y1: frame.sharesBase, y2: base });
  const readout = element("p", "readout");
  readout.role = "status";
  let current;
  const select = (op) => {
    current = op;
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(op.index));
    readout.textContent = op.description;
  };
  const columns = ops.map((op) => {
    const name = op.finding ? `marked ${isWrongOp(op) ? "wrong" : ""}` : "";
    const place = { x: x(op.index) - step / 2, y: top, width: step, height: base - top };
    const column = shape("rect", { class: name, ...place });
    column.onpointerover = () => select(op);
    return column;
  });
  const points = ops.map((op) => `${x(op.index)},${y(op.soFarDb)}`).join(" ");
  const r = Math.min(3, step / 2 + 0.5);
  const shapes = [
    ...columns,
    ...layerAxes(ops, frame),
    ...layerBars(ops, frame),
    cursor,
    shape("polyline", { class: "so-far", points }),
    ...ops.map((op) => shape("circle", { class: "own", cx: x(op.index), cy: y(op.ownDb), r })),
    frame.label ?? "",
  ];
  const keys = "Point at an op or use the arrow keys. Enter goes to the next that stands out.";
  select(named ?? ops[0]);
  const told = `The error at each op. ${current.description}. ${keys}`;
  const drawn = chart("layers", told, frame.width, frame.height, shapes);
  Object.assign(drawn, { tabIndex: 0, role: "application" });
  drawn.onkeydown = (event) => {
    const index = opAfterKey(event.key, current, ops, culprits);
    if (event.altKey || event.metaKey || index === undefined) return;
    event.preventDefault();
    select(ops[index]);
  };
  const parts = [drawn, layerLegend(ops, layers), readout, element("p", "faint keys", keys)];
  const list = culprits.length && culpritList(culprits);
  return element("div", "by-layer", list, element("div", "", parts));
}
