// The table and its filters. Names and messages only ever become text nodes.

const PAGE_SIZE = 100;
const VERDICT_ORDER = ["failed", "passed", "skipped"];
const byId = (id) => document.getElementById(id);
const when = (seconds) => new Date(seconds * 1000).toLocaleString();

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter(Boolean));
  return node;
}

function readTests() {
  const tests = data.tests.map(({ verdict, entries }) => {
    const cells = new Map(entries.flatMap((entry) => Object.entries(entry.cells)));
    const problems = entries.flatMap((entry) => entry.problems ?? []);
    const warnings = [...new Set(entries.flatMap((entry) => entry.warnings ?? []))];
    const told = [...cells.values(), ...entries.map((entry) => entry.reference)].map(
      (cell) => `${cell.line} ${cell.message ?? ""} ${cell.diagnosis?.op ?? ""}`,
    );
    const [name, ...rest] = entries[0].key;
    const words = [name, ...rest, ...problems, ...warnings, ...told].join(" ").toLowerCase();
    return { name, verdict, entries, cells, problems, warnings, words };
  });
  return tests.sort((a, b) => VERDICT_ORDER.indexOf(a.verdict) - VERDICT_ORDER.indexOf(b.verdict));
}

function tone(cell) {
  if (cell.failed) return "bad";
  if (cell.excuse) return "warn";
  return cell.status === "match" ? "good" : "faint";
}

function titled(title, ...content) {
  return element("div", "", element("h3", "", title), ...content);
}

function sourceExcerpt({ first, marked, lines }) {
  const numbered = lines.map((line, index) => {
    const text = `${String(first + index).padStart(4)}  ${line}\n`;
    return first + index === marked ? element("mark", "", text) : text;
  });
  return element("pre", "excerpt", numbered);
}

function diagnosisPanels({ verdict, op, reason, source, excerpt, command }) {
  const finding = [verdict, op && `in ${op}`, reason && `(${reason})`].filter(Boolean).join(" ");
  return [
    titled(
      "Diagnosis",
      element("p", "diagnosis", finding, source && element("span", "faint", ` at ${source}`)),
      excerpt && sourceExcerpt(excerpt),
    ),
    command && titled("Reproducer", element("pre", "command", command)),
  ];
}

function layersPanel(layers) {
  const [names, ...rows] = layers.cells;
  const row = (tag, texts) => element("tr", "", texts.map((text) => element(tag, "", text)));
  const table = element("table", "layers", row("th", names), rows.map((each) => row("td", each)));
  const all = element("details", "", element("summary", "", `All ${rows.length} ops`), table);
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

function outcomeSection(backend, cell) {
  return element(
    "section",
    "outcome",
    element("h2", "", `${backend}: `, element("span", tone(cell), cell.line)),
    cell.message && element("pre", "message", cell.message),
    cell.diagnosis && element("div", "columns", diagnosisPanels(cell.diagnosis)),
    cell.diagnosis?.layers && layersPanel(cell.diagnosis.layers),
    cell.errors && element("div", "columns", errorPanels(cell.errors)),
    cell.trace && element("p", "faint", `Trace: ${cell.trace}`),
  );
}

function timingsSection(reference, outcomes) {
  const medians = new Map((reference.timings ?? []).map((timing) => [timing.index, timing.median]));
  const milliseconds = (seconds) => `${(seconds * 1e3).toFixed(3)} ms`;
  const row = (tag, texts) => element("tr", "", texts.map((text) => element(tag, "", text)));
  const rows = outcomes
    .flatMap(([backend, cell]) => (cell.timings ?? []).map((timing) => ({ backend, ...timing })))
    .sort((a, b) => a.index - b.index)
    .map(({ backend, index, call, median, spread }) => {
      const ratio = medians.get(index) ? `${(median / medians.get(index)).toFixed(2)}×` : "–";
      return row("td", [call, backend, milliseconds(median), milliseconds(spread), ratio]);
    });
  const header = row("th", ["Call", "Backend", "Median", "Spread (IQR)", "Time / reference"]);
  return rows.length ? element("section", "", element("table", "timings", header, rows)) : null;
}

function metricsSection({ heading, rows: [names, ...rows] }) {
  const row = (tag, texts) => element("tr", "", texts.map((text) => element(tag, "", text)));
  const table = element("table", "metrics", row("th", names), rows.map((each) => row("td", each)));
  return element("section", "", element("h3", "", heading), table);
}

function entryDetails(entry, shown) {
  const [, module, traceFunction, file] = entry.key;
  const { reference } = entry;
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
  ];
}

function detailsRow(test, shown) {
  const content = element(
    "td",
    "",
    test.warnings.map((warning) => element("p", "warn", `Warning: ${warning}`)),
    test.entries.flatMap((entry) => entryDetails(entry, shown)),
  );
  content.colSpan = shown.length + 1;
  return element("tr", "details", content);
}

function statusCell(cell) {
  if (!cell) return element("td", "faint", "–");
  const remark = cell.excuse ?? (cell.route === "xla" && "XLA route");
  const node = element("td", tone(cell), cell.status, remark && element("span", "tag", remark));
  node.title = cell.line;
  return node;
}

function testRow(test, shown) {
  const button = element("button", test.verdict === "failed" ? "bad" : "", test.name);
  button.ariaExpanded = "false";
  const heading = element(
    "th",
    "",
    button,
    test.problems.length > 0 && element("span", "tag bad", "problem"),
    test.entries.some((e) => e.reference.failed) && element("span", "tag bad", "reference failed"),
    test.warnings.length > 0 && element("span", "tag warn", "warning"),
  );
  const row = element("tr", "test", heading, shown.map((name) => statusCell(test.cells.get(name))));
  row.addEventListener("click", () => {
    const open = button.ariaExpanded === "true";
    button.ariaExpanded = String(!open);
    if (open) row.nextSibling.remove();
    else row.after(detailsRow(test, shown));
  });
  return row;
}

function headerRow(shown) {
  const columns = shown.map((backend) => {
    const matches = tests.filter((test) => test.cells.get(backend)?.status === "match").length;
    return element("th", "", backend, element("small", "", `${matches} match`));
  });
  return element("tr", "", element("th", "", "Test"), columns);
}

function filteredTests(shown) {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const [verdict, status, backend] = ["verdict", "status", "backend"].map((id) => byId(id).value);
  return tests.filter(
    (test) =>
      (!verdict || verdict === test.verdict || (verdict === "warned" && test.warnings.length)) &&
      (!backend || test.cells.has(backend)) &&
      (!status || shown.some((name) => test.cells.get(name)?.status === status)) &&
      words.every((word) => test.words.includes(word)),
  );
}

function showFrom(first) {
  const shown = byId("backend").value ? [byId("backend").value] : backends;
  const matching = filteredTests(shown);
  const page = matching.slice(first, first + PAGE_SIZE);
  byId("tests").tHead.replaceChildren(headerRow(shown));
  byId("tests").tBodies[0].replaceChildren(...page.map((test) => testRow(test, shown)));
  byId("shown").textContent = page.length
    ? `${first + 1}–${first + page.length} of ${matching.length}`
    : "No test fits these filters";
  for (const [id, start] of [["previous", first - PAGE_SIZE], ["next", first + PAGE_SIZE]]) {
    byId(id).hidden = matching.length <= PAGE_SIZE;
    byId(id).disabled = start < 0 || start >= matching.length;
    byId(id).onclick = () => showFrom(start);
  }
}

function showHeadline() {
  const count = (verdict) => tests.filter((test) => test.verdict === verdict).length;
  const [failed, passed, skipped] = VERDICT_ORDER.map(count);
  const unfinished = data.unfinished ?? [];
  const counts = [
    `${failed} failed, ${passed} passed`,
    skipped && `${skipped} only compiled`,
    unfinished.length && "incomplete",
  ]
    .filter(Boolean)
    .join(", ");
  document.title = `Backend report: ${counts}`;
  const colour = failed || unfinished.length ? "bad" : passed ? "good" : "";
  byId("headline").append(": ", element("span", colour, counts));
  for (const { command, began, ending } of unfinished) {
    const rest = "The tests that it did not reach are missing, or show an earlier result.";
    const run = `The run of ${when(began)} (${command}) ${ending}.`;
    byId("period").after(element("p", "bad unfinished", `${run} ${rest}`));
  }
  if (!tests.length) return;
  const times = tests.flatMap((test) => test.entries.map((entry) => entry.time));
  times.sort((a, b) => a - b);
  byId("period").textContent = `Results from ${when(times[0])} to ${when(times.at(-1))}`;
}

const data = JSON.parse(byId("data").textContent);
const tests = readTests();
const backends = [...new Set(tests.flatMap((test) => [...test.cells.keys()]))];
const statuses = new Set(tests.flatMap((test) => [...test.cells.values()].map((c) => c.status)));
byId("backend").append(...backends.map((name) => new Option(name, name)));
byId("status").append(...[...statuses].sort().map((name) => new Option(name, name)));
byId("search").addEventListener("input", () => showFrom(0));
for (const id of ["verdict", "backend", "status"]) byId(id).onchange = () => showFrom(0);
showHeadline();
showFrom(0);
if (tests[0]?.verdict === "failed") byId("tests").tBodies[0].rows[0]?.click();
