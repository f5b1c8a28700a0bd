// What an open row shows.

// How each verdict of a diagnosis is counted and named. These are no fault of the backend's code.
const NO_BUG = new Map([
  ["rounding", "rounding"],
  ["quantization", "quantisation loss"],
  ["calibration", "bad calibration"],
  ["overflow", "overflow in half precision"],
  ["underflow", "underflow in half precision"],
  ["different_model", "another model"],
]);

// Such a verdict explains wrong values. A crash or an error that comes with it is still the tool's.
function isNoBug(cell) {
  return ["match", "mismatch"].includes(cell.status) && NO_BUG.has(cell.diagnosis?.verdict);
}

// The file or the backend is wrong, where the others only lose some precision.
function isGrave(cell) {
  const verdicts = ["fault", "different_model", "overflow", "underflow"];
  return Boolean(cell.failed) && verdicts.includes(cell.diagnosis?.verdict);
}

function causeOf(cell) {
  const verdict = cell.diagnosis?.verdict;
  if (verdict === "fault") return "bug";
  if (isNoBug(cell)) return NO_BUG.get(verdict);
  return cell.status === "mismatch" ? "cause unknown" : cell.status;
}

function tone(cell) {
  if (cell.failed) return "bad";
  if (cell.excuse) return "warn";
  return cell.status === "match" ? "good" : "faint";
}

function sourceExcerpt({ first, marked, lines }) {
  const numbered = lines.map((line, index) => {
    const text = `${String(first + index).padStart(4)}  ${line}\n`;
    return first + index === marked ? element("mark", "", text) : text;
  });
  return element("pre", "excerpt", numbered);
}

function diagnosisPanel(cell) {
  const { op, reason, source, excerpt } = cell.diagnosis;
  const finding = [causeOf(cell), op && `in ${op}`, reason && `(${reason})`].filter(Boolean);
  const place = source && element("span", "faint", ` at ${source}`);
  const line = element("p", "diagnosis", finding.join(" "), place);
  return titled("Diagnosis", line, excerpt && sourceExcerpt(excerpt));
}

function bugReport(backend, cell) {
  if (cell.diagnosis?.report) return cell.diagnosis.report;
  if (!cell.failed || !cell.message || isNoBug(cell)) return null;
  return `# ${backend}: ${cell.line}\n\n${cell.message.replace(/^/gm, "    ")}\n`;
}

function reproducerPanel(backend, cell) {
  const [command, report] = [cell.diagnosis?.command, bugReport(backend, cell)];
  const where = /^(sh )?'?\//.test(command) ? "" : ", to run in the artifacts folder";
  const text = element("pre", "report", report);
  const parts = [
    command &&
      titled(
        `Reproducer${where}`,
        element("pre", "command", command),
        copyButton("Copy the command", command),
      ),
    report &&
      titled(
        "Bug report",
        copyButton("Copy the bug report", report),
        element("details", "", element("summary", "", "Its text"), text),
      ),
  ];
  return (command || report) && element("div", "", parts);
}

function layersPanel(layers) {
  const summary = element("summary", "", `All ${layers.points.length} ops`);
  const numbered = layers.cells.map((row, index) => [index ? String(index) : "#", ...row]);
  const all = element("details", "", summary, tableOf("layers", numbered));
  return titled("Where accuracy is lost, from the first op to the last", layerChart(layers), all);
}

function errorPanels(errors) {
  const unit = errors.exact ? "absolute difference" : "error, as a multiple of the tolerance";
  const pooled = errors.block.some((size) => size > 1);
  const cells = pooled ? `, worst of each ${errors.block.join(" × ")}` : "";
  return [
    titled(`Elements by ${unit} (log scale)`, histogram(errors)),
    titled(`${errors.output}, as ${errors.layout.join(" × ")}${cells}`, heatMap(errors)),
  ];
}

// A float tolerance says nothing of a quantised file, whose layers tell the story.
function hasErrorsToDraw({ errors, diagnosis }) {
  const isLossy = diagnosis?.layers && ["quantization", "calibration"].includes(diagnosis.verdict);
  return Boolean(errors) && !isLossy;
}

function outcomeSection(backend, cell) {
  const { diagnosis } = cell;
  const isRepeated = cell.message?.includes(cell.line.replace(`${cell.status}: `, ""));
  const heading = element("span", tone(cell), isRepeated && !cell.excuse ? cell.status : cell.line);
  return element(
    "section",
    "outcome",
    element("h2", "", `${backend}: `, heading),
    cell.message && element("pre", "message", cell.message),
    element("div", "columns", diagnosis && diagnosisPanel(cell), reproducerPanel(backend, cell)),
    diagnosis?.layers && layersPanel(diagnosis.layers),
    hasErrorsToDraw(cell) && element("div", "columns", errorPanels(cell.errors)),
    cell.trace && element("p", "faint trace", `Trace: ${cell.trace}`),
  );
}

function timingsSection(reference, outcomes) {
  const medians = new Map((reference.timings ?? []).map((timing) => [timing.index, timing.median]));
  const milliseconds = (seconds) => `${(seconds * 1e3).toFixed(3)} ms`;
  const rows = outcomes
    .flatMap(([backend, cell]) => (cell.timings ?? []).map((timing) => ({ backend, ...timing })))
    .sort((a, b) => a.index - b.index || a.median - b.median)
    .map(({ backend, index, call, median, spread }) => {
      const ratio = medians.get(index) ? `${(median / medians.get(index)).toFixed(2)}×` : "–";
      return [call, backend, milliseconds(median), milliseconds(spread), ratio];
    });
  if (!rows.length) return null;
  const header = ["Call", "Backend", "Median", "Spread (IQR)", "Time / reference"];
  const heading = element("h2", "", "Time of each call, fastest first");
  const setups = outcomes.map(
    ([backend, { setup }]) => setup && element("p", "faint setup", `${backend}: ${setup}`),
  );
  return element("section", "times", heading, tableOf("timings", [header, ...rows]), setups);
}

function metricsSection({ heading, rows }) {
  return element("section", "", element("h2", "", heading), tableOf("metrics", rows));
}

function entryDetails(entry, shown) {
  const [, module, traceFunction, place] = entry.key;
  const { reference, artifacts, file = place } = entry;
  const targets = Object.entries(entry.cells).filter(([backend]) => shown.includes(backend));
  const outcomes = [[reference.backend, reference], ...targets];
  const facts = `${module}, against ${reference.backend}, with --seed=${entry.seed ?? 0}`;
  return [
    ...(entry.problems ?? []).map((problem) => element("p", "bad", problem)),
    entry.metrics && metricsSection(entry.metrics),
    ...outcomes
      .filter(([, cell]) => cell.line !== "match" || cell.message)
      .sort(([, a], [, b]) => Boolean(b.failed) - Boolean(a.failed))
      .map(([backend, cell]) => outcomeSection(backend, cell)),
    timingsSection(reference, outcomes),
    entry.source && titled(`${traceFunction}, ${entry.location}`, element("pre", "", entry.source)),
    element("p", "faint", `${facts}, on ${when(entry.time)}${file ? `, from ${file}` : ""}`),
    artifacts && element("p", "faint artifacts", `The run's artifacts folder was ${artifacts}`),
  ];
}

function detailsRow(test, shown) {
  const link = element("a", "link", "Link to this test");
  link.href = addressOf({ test: test.id });
  const content = element(
    "td",
    "",
    test.warnings.map((warning) => element("p", "warn", `Warning: ${warning}`)),
    test.entries.flatMap((entry) => entryDetails(entry, shown)),
    element("p", "", link),
  );
  content.colSpan = shown.length + 1;
  return element("tr", "details", content);
}
