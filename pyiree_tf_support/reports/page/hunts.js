// Hunts: what each has run, and a row for each bug, the new ones first.

const HUNTS_IN_VIEW = 3;
const HUNT_ENDINGS = ["new_bugs", "interrupted", "idle_backend", "passed"];

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function duration(seconds) {
  if (seconds < 120) return `${Math.max(1, Math.round(seconds))}\u00a0s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}\u00a0min`;
  return `${(seconds / 3600).toFixed(1)}\u00a0h`;
}

// Returns each bug in the shape of a test, with `bug` set, so that the filters apply to it.
function readBugs(hunts) {
  const bugs = (hunts?.each ?? []).flatMap(({ hunt }) =>
    hunt.bugs.map((bug) => {
      const name = `${bug.backend}: ${bug.status} in ${bug.op_types.join(" + ")}`;
      const entries = bug.entry ? [bug.entry] : [];
      const cell = bug.entry?.cells[bug.backend] ?? { status: bug.status, failed: !bug.known };
      const cells = new Map([[bug.backend, cell]]);
      const own = [name, bug.known ? "known" : "new", bug.summary, ...bug.variants, hunt.name];
      const words = [...own, `seed ${bug.seed}`, bug.entry ? wordsOf(entries, cells) : ""];
      return {
        bug,
        hunt,
        name,
        id: `${name} (${hunt.id.slice(0, 6)}/${bug.folder})`,
        verdict: bug.known ? "known" : "failed",
        entries,
        cells,
        problems: [],
        warnings: bug.entry?.warnings ?? [],
        words: words.join(" ").toLowerCase(),
      };
    }),
  );
  return bugs.sort((a, b) => a.bug.known - b.bug.known);
}

function huntVerdict({ ending, hunt }) {
  const known = hunt.bugs.filter((bug) => bug.known).length;
  const fresh = hunt.bugs.length - known;
  const none = known ? "no new bug" : "no bug";
  const found = `${fresh ? counted(fresh, "new bug") : none}${known ? `, ${known} known` : ""}`;
  if (hunt.interrupted) return `interrupted, with ${found} so far`;
  return ending === "idle_backend" ? "a backend ran no program" : found;
}

function huntCard({ ending, hunt }) {
  const [index, shards] = hunt.shard;
  const asked = [
    `${counted(hunt.programs, "program")}${hunt.seed === null ? "" : ` from seed ${hunt.seed}`}`,
    shards > 1 && `shard ${index}/${shards}`,
    hunt.edge_values && "with edge values",
  ];
  const ran = `${hunt.interrupted ? "ran for at least" : "took"} ${duration(hunt.seconds)}`;
  const backends = Object.entries(hunt.checked).map(([backend, count]) => {
    const refused = hunt.refused[backend];
    const programs = count ? counted(count, "program") : "no program";
    return element(
      "li",
      "",
      element("b", "", backend),
      element("span", count ? "" : "warn", ` ran ${programs}`),
      refused && element("span", "faint", `, and refused ${counted(refused, "kind")} of op`),
    );
  });
  const folders = hunt.undetermined.map((name) => `${hunt.name}/${name}`);
  const unsettled =
    `In ${counted(hunt.undetermined.length, "program")} more, a difference is neither shown to ` +
    `be a bug nor explained. See ${folders.join(", ")}.`;
  const colour = ending === "passed" ? "good" : "bad";
  return element(
    "section",
    `hunt hunt-${colour}`,
    element("h2", "", `${hunt.name}: `, element("span", colour, huntVerdict({ ending, hunt }))),
    element("p", "asked", asked.filter(Boolean).join(", ")),
    element("ul", "", backends),
    hunt.undetermined.length && element("p", "warn", unsettled),
    hunt.began && element("p", "faint", `Began ${when(hunt.began)}, and ${ran}`),
  );
}

// Says what the hunts have run. It is drawn once, and no filter hides it.
function showHunts({ each }, hasTests) {
  const rank = ({ ending }) => HUNT_ENDINGS.indexOf(ending);
  const cards = [...each].sort((a, b) => rank(a) - rank(b)).map(huntCard);
  const rest = cards.splice(HUNTS_IN_VIEW);
  byId("hunts").append(element("div", "cards", cards));
  if (rest.length) {
    const summary = element("summary", "", counted(rest.length, "more hunt"));
    byId("hunts").append(element("details", "", summary, element("div", "cards", rest)));
  }
  if (hasTests) {
    byId("verdict").append(new Option("Known bugs", "known"));
    return;
  }
  const choices = [["All bugs", ""], ["New", "failed"], ["Known", "known"]];
  byId("verdict").replaceChildren(...choices.map((choice) => new Option(...choice)));
  byId("search").placeholder = "Op, backend or message";
  byId("all").textContent = "Show all bugs";
}

function bugDetails({ bug, hunt, id, entries, warnings }) {
  const link = element("a", "link", "Link to this bug");
  link.href = addressOf({ test: id });
  const others = bug.variants.slice(1);
  const content = element(
    "td",
    "",
    warnings.map((warning) => element("p", "warn", `Warning: ${warning}`)),
    bug.known && element("p", "", "An earlier hunt found this too, so it does not fail this one."),
    others.length && element("p", "variants", `Also as: ${others.join("; ")}`),
    entries.flatMap((entry) => entryDetails(entry, [bug.backend])),
    !bug.entry && element("p", "faint", `Its result was not found in ${hunt.name}/${bug.folder}.`),
    element("p", "", link),
  );
  content.colSpan = 4;
  return element("tr", "details", content);
}

function bugRows(test, opensItself, toggled) {
  const { bug, hunt } = test;
  const summary = [data.hunts.each.length > 1 && hunt.name, bug.summary].filter(Boolean);
  const button = element("button", bug.known ? "" : "bad", test.name);
  const novelty = element("span", "", bug.known ? "Known" : "New");
  const row = element(
    "tr",
    `test bug${bug.known ? " known" : ""}`,
    element("td", "novelty", novelty),
    element("th", "", button, element("span", "summary faint", summary.join(" · "))),
    element("td", "seen", counted(bug.count, "time")),
    element("td", "seed", String(bug.seed)),
  );
  return openable(row, test, opensItself, toggled, () => bugDetails(test));
}

function showBugs(bugs, opened, toggled) {
  const table = byId("bugs");
  table.hidden = !bugs.length;
  const rows = bugs.flatMap((test) => bugRows(test, test === opened, toggled));
  table.tBodies[0].replaceChildren(...rows);
}
