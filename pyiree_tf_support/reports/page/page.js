// The table of tests and its controls.

const PAGE_SIZE = 100;
const VERDICT_ORDER = ["failed", "passed", "skipped"];

// What a search looks through. It has the test's id as pytest spells it, too.
function wordsOf(entries, cells) {
  const [name, , , place] = entries[0].key;
  const byPytest = `${place}::${name.split(".").slice(1, 3).join("::")}`;
  const own = entries.flatMap((e) => [e.key, e.methods, e.problems, e.warnings]);
  const told = [...cells.values(), ...entries.map((entry) => entry.reference)].map((cell) => {
    const cause = cell.failed ? causeOf(cell) : "";
    return [cell.line, cell.message, cell.diagnosis?.op, ...(cell.diagnosis?.ops ?? []), cause];
  });
  return [byPytest, ...own, ...told].flat().join(" ").toLowerCase();
}

function readTests() {
  const namesakes = new Map();
  const tests = data.tests.map(({ verdict, entries }) => {
    const [name] = entries[0].key;
    const cells = new Map(entries.flatMap((entry) => Object.entries(entry.cells)));
    if (!namesakes.has(name)) namesakes.set(name, []);
    const test = {
      name,
      id: name,
      verdict,
      entries,
      cells,
      problems: entries.flatMap((entry) => entry.problems ?? []),
      warnings: [...new Set(entries.flatMap((entry) => entry.warnings ?? []))],
      referenceFailed: entries.some((entry) => entry.reference.failed),
      hasBug: [...cells.values()].some(isGrave),
      words: wordsOf(entries, cells),
    };
    namesakes.get(name).push(test);
    return test;
  });
  for (const group of namesakes.values()) {
    if (group.length > 1) group.forEach((test, index) => (test.id += ` (${index + 1})`));
  }
  const rank = (test) => VERDICT_ORDER.indexOf(test.verdict);
  return tests.sort((a, b) => rank(a) - rank(b) || b.hasBug - a.hasBug);
}

function remarkOn(cell) {
  if (!cell.failed) return cell.excuse ?? (cell.route === "xla" && "XLA route");
  const [cause, op] = [causeOf(cell), cell.diagnosis?.op_type];
  return cause === "bug" && op ? `bug in ${op}` : cause !== cell.status && cause;
}

function statusCell(backend, cell) {
  if (!cell) return element("td", "faint absent", "–");
  const remark = remarkOn(cell);
  const tag = remark && [" ", element("span", "tag", remark)];
  const node = element("td", tone(cell), cell.status, tag);
  node.classList.toggle("no-bug", Boolean(cell.failed) && isNoBug(cell) && !isGrave(cell));
  node.classList.toggle("grave", isGrave(cell));
  node.title = cell.line;
  node.dataset.column = backend;
  return node;
}

// Says why a test has failed, where the cells in view do not.
function reasonsOf(test, shown) {
  const hidden = [...test.cells].filter(([name, cell]) => cell.failed && !shown.includes(name));
  return [
    test.problems[0]?.split("\n")[0],
    test.referenceFailed && "the reference failed",
    hidden.length && `fails on ${hidden.map(([name]) => name).join(", ")}`,
  ].filter(Boolean);
}

function testRows(test, shown, opensItself, toggled) {
  const button = element("button", test.verdict === "failed" ? "bad" : "", test.id);
  const heading = element(
    "th",
    "",
    button,
    test.warnings.length > 0 && element("span", "tag warn", "warning"),
    reasonsOf(test, shown).map((reason) => element("span", "reason", reason)),
  );
  const cells = shown.map((name) => statusCell(name, test.cells.get(name)));
  const row = element("tr", "test", heading, cells);
  return openable(row, test, opensItself, toggled, () => detailsRow(test, shown));
}

// Makes a row open and close on a click. Returns it, with its details if it is open now.
function openable(row, test, opensItself, toggled, details) {
  const button = row.querySelector("button");
  row.dataset.test = test.id;
  let open = opensItself !== toggled.includes(test.id);
  button.ariaExpanded = String(open);
  row.addEventListener("click", () => {
    open = !open;
    button.ariaExpanded = String(open);
    if (open) row.after(details());
    else row.nextSibling.remove();
    const view = currentView();
    const others = view.toggled.filter((id) => id !== test.id);
    view.toggled = open === opensItself ? others : [...others, test.id];
    history.replaceState(null, "", addressOf(view));
  });
  return open ? [row, details()] : [row];
}

function columnHeading(backend) {
  const cells = suite.map((test) => test.cells.get(backend)).filter(Boolean);
  const causes = cells.filter((cell) => cell.failed).map(causeOf);
  const count = (cause) => causes.filter((each) => each === cause).length;
  const kinds = [...new Set(causes)].map(
    (cause) => `${count(cause)}\u00a0${cause === "bug" && count(cause) > 1 ? "bugs" : cause}`,
  );
  const matches = cells.filter((cell) => cell.status === "match").length;
  return element(
    "th",
    "",
    backend,
    causes.length && element("small", "bad", `${causes.length} failed: ${kinds.join(", ")}`),
    element("small", "faint", `${matches} match`),
  );
}

function showControls(view, first, count, total) {
  for (const id of FILTERS) {
    const control = byId(id);
    // A link from an older page can name what this one lacks, and the menu must still say so.
    if (control.options && ![...control.options].some((option) => option.value === view[id])) {
      control.append(new Option(view[id], view[id]));
    }
    if (control.value !== view[id]) control.value = view[id];
  }
  byId("all").hidden = ![...FILTERS, "test"].some((key) => view[key]);
  byId("shown").textContent = count
    ? `${first + 1}–${first + count} of ${total}`
    : `No ${hasOnlyHunts ? "bug" : hasOnlyFiles ? "file" : "test"} fits these filters`;
  for (const [id, from] of [["previous", first - PAGE_SIZE], ["next", first + PAGE_SIZE]]) {
    byId(id).hidden = total <= PAGE_SIZE;
    byId(id).disabled = from < 0 || from >= total;
    byId(id).onclick = () => go({ ...view, from, toggled: [] });
  }
}

function draw() {
  const view = currentView();
  const shown = view.backend ? [view.backend] : backendsOf(suite);
  const matching = testsIn(view, tests);
  const first = view.from < matching.length ? view.from - (view.from % PAGE_SIZE) : 0;
  const page = matching.slice(first, first + PAGE_SIZE);
  // An open row is a screenful, so it opens itself only where it can hide no other failure.
  const failed = matching.filter((test) => test.verdict === "failed");
  const [opened] = matching.length === 1 ? matching : failed.length === 1 ? failed : [];
  const table = byId("tests");
  const names = element("tr", "", element("th", "", "Test"), shown.map(columnHeading));
  table.tHead.replaceChildren(names);
  const files = page.filter((test) => test.file);
  showValidations(files, matching.length === 1, view.toggled);
  showBugs(page.filter((test) => test.bug), opened, view.toggled);
  const others = page.filter((test) => !test.file && !test.bug);
  const rows = others.flatMap((test) => testRows(test, shown, test === opened, view.toggled));
  table.hidden = (hasOnlyHunts || suite.length < tests.length) && !others.length;
  table.tBodies[0].replaceChildren(...rows);
  table.classList.remove("stacked");
  const fits = innerWidth >= 600 && table.offsetWidth <= table.parentNode.offsetWidth;
  table.classList.toggle("stacked", !fits);
  showControls(view, first, page.length, matching.length);
}

function show() {
  keepingFocus(draw);
}

function go(view, replaces = false) {
  history[replaces ? "replaceState" : "pushState"](null, "", addressOf(view));
  show();
}

function filterBy(id) {
  const [view, { value }] = [currentView(), byId(id)];
  if (id !== "search") endSearch();
  const replaces = id === "search" && continuesSearch(view.search, value);
  go({ ...view, [id]: value, test: "", from: 0, toggled: [] }, replaces);
}

function showHeadline() {
  const count = (verdict) => tests.filter((test) => !test.bug && test.verdict === verdict).length;
  const [failed, passed, skipped] = VERDICT_ORDER.map(count);
  const unfinished = data.unfinished ?? [];
  const counts = [
    `${failed} failed, ${passed} passed`,
    skipped && `${skipped} only compiled`,
    unfinished.length && "incomplete",
  ]
    .filter(Boolean)
    .join(", ");
  const colour = failed || unfinished.length ? "bad" : passed ? "good" : "";
  const headline = byId("headline");
  if (hasOnlyFiles) headline.textContent = "Validation report";
  if (hasOnlyHunts) headline.textContent = "Hunt report: ";
  else headline.append(": ", element("span", colour, counts), data.hunts ? "; " : "");
  if (data.hunts) {
    const isBad = data.hunts.failed || unfinished.length;
    headline.append(element("span", isBad ? "bad" : "good", data.hunts.headline));
  }
  document.title = headline.textContent;
  for (const { command, began, ending } of unfinished) {
    const rows = hasOnlyFiles ? "files" : "tests";
    const rest = `The ${rows} that it did not reach are missing, or show an earlier result.`;
    const run = `The run of ${when(began)} (${command}) ${ending}.`;
    byId("period").after(element("p", "bad unfinished", hasOnlyHunts ? run : `${run} ${rest}`));
  }
  if (hasOnlyHunts || !tests.length) return;
  const times = tests.flatMap((test) => test.entries.map((entry) => entry.time));
  times.sort((a, b) => a - b);
  const period = new Set([times[0], times.at(-1)].map(when));
  byId("period").textContent = `Results from ${[...period].join(" to ")}`;
}

const data = JSON.parse(byId("data").textContent);
// Each file of a validation counts as a test, and has a view of its own. `suite` has the others.
// So it is with each bug of a hunt.
const tests = [...readBugs(data.hunts), ...readTests().flatMap(splitByFile)];
const suite = tests.filter((test) => !test.file && !test.bug);
const hasOnlyHunts = Boolean(data.hunts) && !data.tests.length;
const hasOnlyFiles = !data.hunts && tests.length > 0 && !suite.length;
const backendsOf = (some) => [...new Set(some.flatMap((test) => [...test.cells.keys()]))];
const backends = backendsOf(tests);
const statuses = new Set(tests.flatMap((test) => [...test.cells.values()].map((c) => c.status)));
showSamplesNotice(tests);
byId("backend").append(...backends.map((name) => new Option(name, name)));
byId("status").append(...[...statuses].sort().map((name) => new Option(name, name)));
for (const id of FILTERS) byId(id)[id === "search" ? "oninput" : "onchange"] = () => filterBy(id);
// A search that was only erased is not one to go back to, so the next still takes its place.
byId("search").addEventListener("blur", ({ target }) => target.value && endSearch());
byId("search").addEventListener("keydown", ({ key }) => key === "Enter" && endSearch());
addEventListener("popstate", () => {
  endSearch();
  show();
});
// A phone's keyboard changes only the height, and redrawing then would lose the reader's place.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (drawnWidth !== innerWidth) show();
  drawnWidth = innerWidth;
});
byId("filters").hidden = hasOnlyHunts && !tests.length;
if (data.hunts) showHunts(data.hunts, !hasOnlyHunts);
if (hasOnlyFiles) wordFiltersForFiles();
markNamesakes(tests.filter((test) => test.file));
showHeadline();
show();
