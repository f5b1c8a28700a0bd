// The worst samples of a validated file. `reports/samples/panels.py` says what each field means.

const REFERENCE_TITLES = { model: "Source", file: "Reference file" };
const ROLE_TITLES = { input: "Input", file: "This file", label: "Label", difference: "Difference" };
// Whatever its shape, no side of an image is drawn more than this many times as long as the other.
const MOST_ASPECT = 2.5;

const grouped = (count) => count.toLocaleString("en");
const remark = (text) => text && element("small", "faint", text);

function thumbnailImage({ png }, alt) {
  return Object.assign(element("img"), { src: `data:image/png;base64,${png}`, alt });
}

// Layers of one size, each over the last.
function stage({ width, height }, ...layers) {
  const node = element("div", "stage", ...layers);
  node.style.aspectRatio = Math.min(Math.max(width / height, 1 / MOST_ASPECT), MOST_ASPECT);
  return node;
}

function backdrop(picture) {
  return picture && thumbnailImage(picture, "");
}

function drawnPicture({ image, guessed }, { title }) {
  const range = guessed && `, with ${guessed[0]} as black and ${guessed[1]} as white`;
  const size = `${image.height} × ${image.width}`;
  return [stage(image, thumbnailImage(image, `${title}: a picture`)), remark(size + (range ?? ""))];
}

function drawnHeat({ image, shape: sizes, low, high }, { title, isAmongPictures }) {
  const alt = `${title}: a heat map of values from ${low} to ${high}`;
  const scale = `${sizes.join(" × ")}, from ${low} (dark) to ${high}`;
  // A cell need not be square, and a tall map would push the next sample out of sight.
  const width = isAmongPictures ? image.width : Math.max(image.width, image.height);
  return [stage({ ...image, width }, thumbnailImage(image, alt)), remark(scale)];
}

function drawnMask({ image, keys, role }, { title, picture }) {
  const said = keys.map(([name, , share]) => `${name}: ${Number((100 * share).toPrecision(3))}%`);
  if (!keys.length) said.push(role === "difference" ? "no pixel differs" : "no class");
  const mask = thumbnailImage(image, `${title}: a mask with ${said.join(", ")}`);
  const layers = stage(picture ?? image, backdrop(picture), mask);
  layers.classList.add("masked");
  const legend = said.map((text, at) => {
    const swatch = keys[at] && element("i", "swatch");
    if (swatch) swatch.style.background = keys[at][1];
    return element("li", "", swatch, text);
  });
  return [layers, element("ul", "mask-keys", legend)];
}

// What it means that a side's box has no match.
const UNMATCHED = { reference: "lost", file: "added", label: "not found" };

function drawnBoxes({ boxes, count, role, guessed_layout: guess }, { title, picture }) {
  const frames = boxes.map(([place, , , isUnmatched], at) => {
    const frame = element("div", "box", element("b", "", `${at + 1}`));
    frame.classList.toggle("unmatched", isUnmatched);
    frame.classList.toggle("at-top", place[1] < 0.1); // Its number would be cut off above it.
    const [left, top, width, height] = place.map((share) => `${100 * share}%`);
    Object.assign(frame.style, { left, top, width, height });
    return frame;
  });
  const layers = stage(picture ?? { width: 1, height: 1 }, backdrop(picture), frames.reverse());
  layers.role = "img";
  layers.ariaLabel = `${title}: ${count} ${count === 1 ? "box" : "boxes"}, listed below`;
  const names = boxes.map(([, name, score, isUnmatched]) => {
    const text = [name, score].filter(Boolean).join(": ");
    const marked = isUnmatched && element("mark", "", `${text}, ${UNMATCHED[role]}`);
    return element("li", "", marked || text);
  });
  const isToldHere = guess && role === "file";
  const other = `--task detection:boxes=${guess === "yxyx" ? "xyxy" : "yxyx"}`;
  return [
    layers,
    count ? element("ol", "box-names", names) : remark("No confident box."),
    count > boxes.length && remark(`And ${grouped(count - boxes.length)} more.`),
    isToldHere && remark(`Drawn as ${guess}. If x and y are swapped, give ${other}.`),
  ];
}

function drawnWave({ lines, length, low, high }, { title }) {
  const paths = lines.map((heights, channel) => {
    const steps = heights.map((height, at) => {
      const move = at && heights[at - 1] !== null ? "L" : "M";
      return height === null ? "" : `${move}${(400 * at) / (heights.length - 1)} ${100 - height}`;
    });
    return shape("path", { d: steps.join(""), class: `channel-${channel % 4}` });
  });
  const scale = `${grouped(length)} values, on a scale of ${low} to ${high}`;
  const hasGaps = lines.some((heights) => heights.includes(null));
  const frame = { class: "wave", viewBox: "0 -2 400 104", preserveAspectRatio: "none" };
  return [
    shape("svg", { ...frame, role: "img", "aria-label": `${title}: a line of ${scale}` }, ...paths),
    remark(hasGaps ? `${scale}. A gap is NaN or infinite.` : scale),
  ];
}

function drawnText({ runs, before, after }) {
  const more = (count) => count && element("span", "faint", ` [${grouped(count)} more] `);
  const shown = runs.map(([text, isMarked]) => (isMarked ? element("mark", "", text) : text));
  if (!runs.length && !before) shown.push(element("span", "faint", "(empty)"));
  const node = element("pre", "", more(before), shown, more(after));
  node.dir = "auto";
  return [node];
}

function drawnList({ rows, count, kind }) {
  const items = rows.map(([name, value, isMarked]) => {
    const named = element(isMarked ? "mark" : "span", "", name || (isMarked && "differs"));
    return element("li", "", named, " ", element("span", "value", value));
  });
  const isCut = kind === "numbers" && count > rows.length;
  return [
    element("ul", `values ${kind}`, items),
    isCut && remark(`The ${rows.length} furthest off, of ${grouped(count)}.`),
  ];
}

const PANEL_KINDS = {
  picture: drawnPicture,
  heat: drawnHeat,
  mask: drawnMask,
  boxes: drawnBoxes,
  wave: drawnWave,
  text: drawnText,
  classes: drawnList,
  numbers: drawnList,
};

function sampleCard(sample, referenceTitle) {
  const inputs = sample.inputs.flatMap((group) => group.panels);
  const picture = inputs.find((panel) => panel.kind === "picture")?.image;
  const group = ({ name, panels }) => {
    const isAmongPictures = panels.some((panel) => panel.kind === "picture");
    const figures = panels.map((panel) => {
      const side = ROLE_TITLES[panel.role] ?? referenceTitle;
      const title = `${side}, ${name}`;
      const drawn = PANEL_KINDS[panel.kind](panel, { title, picture, isAmongPictures });
      const caption = element("figcaption", "", element("b", "", side), " ", remark(name));
      return element("figure", `${panel.role} as-${panel.kind}`, caption, drawn);
    });
    return element("div", "sides", figures);
  };
  return element(
    "article",
    "sample",
    element("h4", "", `Sample ${sample.name}`),
    element("div", "groups", sample.inputs.map(group), sample.outputs.map(group)),
    sample.left_out && remark(`Inputs and outputs that are not shown: ${sample.left_out}.`),
  );
}

function samplesOfMethod({ worst, scored, method, reference_kind: kind, has_no_room: hasNoRoom }) {
  const where = method ? `, in ${method}` : "";
  if (!worst.length) {
    const none = `None of the ${grouped(scored)} has anything wrong to show.`;
    const why = hasNoRoom ? "This page has no room for them. Give this file one of its own." : none;
    return titled(`The worst samples${where}`, element("p", "faint", why));
  }
  const cards = worst.map((sample) => sampleCard(sample, REFERENCE_TITLES[kind] ?? "Expected"));
  return titled(`The worst ${worst.length} of ${grouped(scored)} samples${where}`, cards);
}

function worstSamples(byMethod) {
  return element("div", "worst-samples", byMethod.map(samplesOfMethod));
}

// Whoever passes the page on must see what is in it, without opening a row.
function showSamplesNotice(tests) {
  const cells = tests.flatMap((test) => [...test.cells.values()]);
  if (!cells.some((cell) => cell.samples?.some((each) => each.worst.length))) return;
  const text = "This page holds samples of the data. Share it only with those who may see them.";
  document.querySelector("header").append(element("p", "holds-data", text));
}
