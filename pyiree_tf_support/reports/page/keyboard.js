// Keeping the keyboard's focus in view, and in its place when the rows are drawn again.

// Whatever takes the focus is scrolled clear of the headings that stick to the top.
function reserveRoomForHeadings() {
  const heights = [...document.querySelectorAll("main thead, main thead th")]
    .filter((node) => getComputedStyle(node).position === "sticky")
    .map((node) => node.offsetHeight);
  document.documentElement.style.scrollPaddingTop = `${Math.max(0, ...heights) + 8}px`;
}

// What scrolls sideways is a stop for Tab, so that the arrow keys reach the rest of it.
function letScrollersTakeFocus() {
  for (const node of document.querySelectorAll(".scrolls, pre.excerpt")) {
    node.tabIndex = node.scrollWidth > node.clientWidth ? 0 : -1;
  }
}

// Calls `draw`. If that removes or disables what has the focus, the focus goes to the same row, to
// the pager's other button, or else to the first row.
function keepingFocus(draw) {
  const focused = document.activeElement;
  const row = focused.closest("tr[data-test]") ?? focused.closest("tr.details")?.previousSibling;
  draw();
  reserveRoomForHeadings();
  if (focused === document.body) return;
  const canTakeFocus = (node) => node?.isConnected && !node.disabled && !node.closest("[hidden]");
  if (canTakeFocus(focused)) return;
  const rows = [...document.querySelectorAll("tr[data-test]")];
  const sameRow = row && rows.find((each) => each.dataset.test === row.dataset.test);
  const pager = focused.closest("#pager")?.querySelectorAll("button") ?? [];
  const next = [sameRow?.querySelector("button"), ...pager, rows[0]?.querySelector("button")];
  (next.find(canTakeFocus) ?? byId("search")).focus({ preventScroll: true });
}

addEventListener("keydown", (event) => {
  if (event.key !== "Tab") return;
  reserveRoomForHeadings();
  letScrollersTakeFocus();
});
