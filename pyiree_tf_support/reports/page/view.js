// Which tests are shown. The URL holds all of that, so that it survives a reload, a link and Back.

const FILTERS = ["search", "verdict", "backend", "status"];

function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = Object.fromEntries([...FILTERS, "test"].map((key) => [key, given.get(key) ?? ""]));
  const from = Math.max(0, parseInt(given.get("from"), 10) || 0);
  // The rows that the reader has opened or closed.
  return { ...view, from, toggled: given.getAll("toggled") };
}

function addressOf(view) {
  const pairs = Object.entries(view).flatMap(([key, value]) => [value].flat().map((v) => [key, v]));
  return `#${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

// Back undoes a whole search, and not its last letter. So the edits of one search share an entry of
// the history: it is typed on, or it follows the erasing of another, which has begun that entry.
let searchEdit = null; // "typing", "erasing", or null once the search has been left as it is.

// Whether one insertion, at any place, makes `longer` of `shorter`.
function growsInto(shorter, longer) {
  let same = 0;
  while (same < shorter.length && shorter[same] === longer[same]) same += 1;
  return shorter.length < longer.length && longer.endsWith(shorter.slice(same));
}

function continuesSearch(before, after) {
  const isTypedOn = searchEdit === "typing" && growsInto(before, after);
  const continues = isTypedOn || searchEdit === "erasing";
  searchEdit = growsInto(after, before) ? "erasing" : "typing";
  return continues;
}

function endSearch() {
  searchEdit = null;
}

// With a backend chosen, the verdict is that backend's. A fault of no backend's is every one's.
function verdictOn(test, backend) {
  if (!backend || test.bug) return test.verdict;
  const cell = test.cells.get(backend);
  if (cell.failed || test.problems.length || test.referenceFailed) return "failed";
  return cell.status === "skipped" ? "skipped" : "passed";
}

// A pasted id or path has the folders of the reader's machine, which need not be the page's.
function searchTerms(search, tests) {
  return search
    .toLowerCase()
    .split(/\s+/)
    .map((term) => term.replace(/^\(?__main__\.(.*?)\)?$/, "$1"))
    .map((term) => {
      const inOtherFolder = term.match(/^.*\/([^/]+\.\w+(::.*)?)$/);
      return inOtherFolder && !tests.some((t) => t.words.includes(term)) ? inOtherFolder[1] : term;
    });
}

function testsIn({ search, verdict, status, backend, test: id }, tests) {
  const terms = searchTerms(search, tests);
  const cellsOf = (test) => (backend ? [test.cells.get(backend)] : [...test.cells.values()]);
  const hasVerdict = (test) =>
    verdict === "warned" ? test.warnings.length : verdict === verdictOn(test, backend);
  return tests.filter(
    (test) =>
      (!id || id === test.id || id === test.name) &&
      (!backend || test.cells.has(backend)) &&
      (!verdict || hasVerdict(test)) &&
      (!status || cellsOf(test).some((cell) => cell.status === status)) &&
      terms.every((term) => test.words.includes(term)),
  );
}
