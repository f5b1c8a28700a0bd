// The tables of a validation's figures. `figure_tables.py` makes their data.

const ROWS_UNFOLDED = 8; // A longer table would push the others out of sight.

function figureRow(texts, bar) {
  const [first, ...others] = texts;
  const heading = element("th", "", nameOf(first), typeof bar === "number" && meter(bar));
  heading.scope = "row";
  const cells = others.map((text) => element("td", "", text));
  return element("tr", "", heading, cells);
}

function figureTable({ kind, title, rows: [names, ...rows], bars = [], remark }) {
  const header = element("tr", "", names.map((name) => element("th", "", name)));
  const body = element("tbody", "", rows.map((texts, at) => figureRow(texts, bars[at])));
  const table = element("table", `figures ${kind}`, element("thead", "", header), body);
  const isLong = kind !== "all-metrics" && rows.length > ROWS_UNFOLDED + 2;
  const folded = isLong ? [...body.children].slice(ROWS_UNFOLDED) : [];
  const button = element("button", "more");
  const fold = (isOpen) => {
    for (const row of folded) row.hidden = !isOpen;
    button.ariaExpanded = String(isOpen);
    button.textContent = isOpen ? "Show fewer" : `Show all ${rows.length}`;
    button.onclick = () => fold(!isOpen);
  };
  fold(false);
  const note = remark && element("p", "faint keys", remark);
  return titled(title, element("div", "scrolls", table), isLong && button, note);
}
