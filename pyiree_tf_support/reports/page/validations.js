// The view of validations: a row for each file and runtime, below the source that it is held to.

// Each severity has a sign of its own, so that no colour is needed to tell them apart.
const SIGNS = { broken: "✕", fail: "▼", inconclusive: "?", caution: "!", pass: "✓", excused: "–" };
// What the files are counted as, gravest first.
const TALLIED = {
  broken: "broken",
  fail: "not good enough",
  inconclusive: "inconclusive",
  excused: "known or accepted",
  pass: "passed",
};
const FILE_COLUMNS = ["File", "Runtime", "Verdict", "Size", "Figures"];

function fileOf(test, entry, id, cell) {
  const isUnjudged = test.problems.length > 0 || test.referenceFailed;
  const file = { ...cell.validation, id, cell, entry };
  // A fault of the whole validation leaves no file with a pass.
  if (isUnjudged && !cell.failed) {
    const headline = `${id} is not judged, since the validation itself has failed.`;
    Object.assign(file, { label: "not judged", severity: "inconclusive", headline });
  }
  const cells = new Map([[file.runtime ?? id, cell]]);
  const said = [id, file.path, file.runtime, file.label, file.headline, file.why, file.advice];
  // The entry's own warnings speak of the other files too.
  const words = wordsOf([{ ...entry, warnings: [] }], cells);
  const passed = cell.status === "skipped" ? "skipped" : "passed";
  return {
    ...test,
    id: `${test.id}: ${id}`,
    verdict: cell.failed || isUnjudged ? "failed" : passed,
    entries: [entry],
    cells,
    warnings: file.warnings,
    words: [words, ...said, file.warnings, entry.validation.samples].flat().join(" ").toLowerCase(),
    file,
  };
}

// Returns a test as it is, or for a validation a like object for each file, with `file` set.
// `results_of` in `entries.py` counts in the same way.
function splitByFile(test) {
  if (!test.cells.size || !test.entries.every((entry) => entry.validation)) return [test];
  return test.entries.flatMap((entry) =>
    Object.entries(entry.cells).map(([id, cell]) => fileOf(test, entry, id, cell)),
  );
}

// Several runs can each have a row for a file of one name. Their folders and times tell them apart.
function markNamesakes(files) {
  const byName = new Map();
  for (const { file } of files) {
    const name = JSON.stringify([file.entry.validation.source, file.id]);
    if (!byName.has(name)) byName.set(name, []);
    byName.get(name).push(file);
  }
  for (const group of byName.values()) {
    if (group.length === 1) continue;
    const varies = (read) => new Set(group.map(read)).size > 1;
    const placeOf = (file) => file.entry.key[3];
    const [hasManyPaths, hasManySources] = [varies((file) => file.path), varies(placeOf)];
    for (const file of group) {
      if (hasManyPaths && file.path) file.name = file.path;
      file.entry.run = [hasManySources && placeOf(file), when(file.entry.time)];
    }
  }
}

function wordFiltersForFiles() {
  byId("search").placeholder = "File, layer, op or message";
  byId("verdict").options[0].text = "All files";
  byId("backend").options[0].text = "All runtimes";
  byId("backend").ariaLabel = "Runtime";
  byId("all").textContent = "Show all files";
}

function badge(severity, text) {
  const sign = element("span", "sign", SIGNS[severity] ?? "?");
  sign.ariaHidden = "true";
  return element("span", `badge ${severity}`, sign, element("span", "", text));
}

function keyFigure({ name, value, reference }, against) {
  const beside = reference && element("span", "faint", ` ${against} ${reference}`);
  const figure = element("span", "", element("b", "", value), beside);
  return element("span", "key-figure", element("small", "", name), " ", figure);
}

function fileRow({ file }) {
  const { against } = file.entry.validation;
  const figures = file.figures.map((figure) => keyFigure(figure, against));
  const caution = file.advice.length ? "with advice" : "with a warning";
  const remark = file.cell.excuse ?? (file.severity === "caution" && caution);
  const tag = remark && [" ", element("span", "tag warn", remark)];
  const heading = element("th", "", element("button", "", nameOf(file.name)));
  heading.scope = "row";
  return element(
    "tr",
    `file ${file.severity}`,
    heading,
    element("td", "runtime", file.runtime && nameOf(file.runtime)),
    element("td", "verdict", badge(file.severity, file.label), tag),
    element("td", "size", file.size),
    element("td", "key-figures", element("div", "", figures)),
  );
}

function sourceRow({ file: { entry }, problems, referenceFailed }) {
  const { source, samples, test } = entry.validation;
  const reason = problems[0]?.split("\n")[0] ?? (referenceFailed && "The reference failed.");
  const heading = element(
    "th",
    "",
    element("h2", "", nameOf(source)),
    element("span", "faint", [samples, test, ...(entry.run ?? [])].filter(Boolean).join(" · ")),
    reason && element("span", "reason", reason),
  );
  Object.assign(heading, { colSpan: FILE_COLUMNS.length, scope: "rowgroup" });
  return element("tr", "source", heading);
}

function sentenceList(sentences) {
  return element("ul", "", sentences.map((sentence) => element("li", "", nameOf(sentence))));
}

function advicePanel({ advice, code }) {
  const [first, ...others] = advice;
  const shown = code && element("pre", "code", code);
  const panel = titled(
    "What to do",
    first && element("p", "", nameOf(first)),
    shown,
    code && copyButton("Copy the code", code),
    others.map((sentence) => element("p", "", nameOf(sentence))),
  );
  panel.className = "advice";
  return panel;
}

// The reasons quote the reference's error, if there are any.
function referenceFailure({ entry: { reference }, why }) {
  const failure = folded("The reference's failure", outcomeSection(reference.backend, reference));
  failure.open = !why.length;
  return failure;
}

function answerSection({ file, problems }) {
  const { reference } = file.entry;
  const unsaid = problems.filter((problem) => !file.why.includes(problem));
  const why = file.why.length > 0 && titled("Why", sentenceList(file.why));
  const hasAdvice = file.advice.length > 0 || file.code;
  return element(
    "section",
    "answer",
    element("p", "headline", file.headline),
    unsaid.map((problem) => element("p", "bad", problem)),
    file.warnings.map((warning) => element("p", "warn", `Warning: ${warning}`)),
    element("div", "columns", why, hasAdvice && advicePanel(file)),
    reference.failed && referenceFailure(file),
    file.notes.map((note) => element("p", "faint note", note)),
  );
}

// The source's lines and the reproducer of an op that is at fault.
function faultSection({ id, cell }) {
  const { excerpt, command } = cell.diagnosis ?? {};
  const panels = [excerpt && diagnosisPanel(cell), command && reproducerPanel(id, cell)];
  return (excerpt || command) && element("section", "columns", panels);
}

function folded(title, ...content) {
  return element("details", "", element("summary", "", title), ...content);
}

function recordSection({ id, file: { cell, entry, vouches, why, advice } }) {
  const link = element("a", "link", "Link to this file");
  link.href = addressOf({ test: id });
  const message = [
    cell.message ?? cell.line,
    ...(entry.warnings ?? []).map((warning) => `Warning: ${warning}`),
    ...entry.validation.notes.map((note) => `Note: ${note}`),
  ];
  const run = `Validated on ${when(entry.time)}, with --seed=${entry.seed ?? 0}`;
  const whole = folded(
    "The full message",
    element("pre", "message", message.join("\n\n")),
    element("p", "faint", `${run}${entry.file ? `, from ${entry.file}` : ""}`),
    cell.trace && element("p", "faint trace", `Trace: ${cell.trace}`),
    entry.artifacts &&
      element("p", "faint artifacts", `The run's artifacts folder was ${entry.artifacts}`),
  );
  // In a result that an earlier release stored, only the message gives the reasons.
  whole.open = Boolean(cell.failed) && !why.length && !advice.length;
  return element(
    "section",
    "record",
    vouches && element("p", "vouches", `This result holds for ${vouches}`),
    hasErrorsToDraw(cell) &&
      folded("The errors in the worst sample", element("div", "columns", errorPanels(cell.errors))),
    whole,
    element("p", "", link),
  );
}

function fileDetails(test) {
  const { file } = test;
  const { id, cell, entry, tables } = file;
  const content = element(
    "td",
    "",
    answerSection(test),
    faultSection(file),
    cell.diagnosis?.layers && element("section", "", layersPanel(cell.diagnosis.layers)),
    cell.samples && element("section", "", worstSamples(cell.samples)),
    tables.length && element("section", "tables", tables.map(figureTable)),
    cell.timings && timingsSection(entry.reference, [[id, cell]]),
    recordSection(test),
  );
  content.colSpan = FILE_COLUMNS.length;
  return element("tr", `details ${file.severity}`, content);
}

// Counts all the files that fit the filters, on this page and the others.
function tallyOf(files) {
  const kindOf = ({ verdict, file }) => {
    if (verdict === "failed") return file.severity in TALLIED ? file.severity : "inconclusive";
    return verdict === "passed" && (file.cell.excuse ? "excused" : "pass");
  };
  const badges = Object.entries(TALLIED).map(([kind, words]) => {
    const count = files.filter((test) => kindOf(test) === kind).length;
    return count && badge(kind, `${count} ${words}`);
  });
  return element("p", "tally", badges);
}

function showValidations(files, opensItself, toggled) {
  const groups = [];
  let last;
  for (const test of files) {
    const { entry } = test.file;
    const run = entry.run && entry.time;
    const heading = JSON.stringify([test.name, entry.validation, test.problems, run]);
    if (heading !== last) groups.push(element("tbody", "", sourceRow(test)));
    last = heading;
    const rows = openable(fileRow(test), test, opensItself, toggled, () => fileDetails(test));
    groups.at(-1).append(...rows);
  }
  const names = element("tr", "", FILE_COLUMNS.map((name) => element("th", "", name)));
  const table = element("table", "files", element("thead", "", names), groups);
  const fitting = testsIn(currentView(), tests).filter((test) => test.file);
  byId("validations").replaceChildren(...(files.length ? [tallyOf(fitting), table] : []));
}
