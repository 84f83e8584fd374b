// The table of candidates: it sorts, filters and searches, and of many rows draws those in view.
const tree = one("#tree");
const grid = one("#tree table");
const DRAWN_WHOLE = 150;
const SPARE_ROWS = 40;
const ANY_FAILURE = "any failure";
const FAILED_AUDIT = "failed its audit";
const SORT_KEYS = {
  id: (row) => row.rank,
  score: (row) => row.score,
  cost: (row) => row.cost,
  seconds: (row) => row.seconds,
  text: (row) => `${row.outcome} ${row.text}`,
};
let listed = { laid: [], places: new Map(), first: 0, last: 0 };

function sorting() {
  const key = choice.sort?.replace(/^-/, "");
  return Object.hasOwn(SORT_KEYS, key) ? { key, sign: choice.sort === key ? 1 : -1 } : { key: "lineage", sign: 1 };
}

function wantedRows() {
  const terms = (choice.search ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (row) => {
    const text = terms.length ? `${nameOf(row.id)} ${row.outcome} ${row.text}`.toLowerCase() : "";
    const ended = !choice.outcome || [row.outcome, row.failed && ANY_FAILURE, row.failedAudit && FAILED_AUDIT].includes(choice.outcome);
    return ended && terms.every((term) => text.includes(term));
  };
  const { key, sign } = sorting();
  if (key === "lineage") return lineage().filter(({ row }) => fits(row));
  const valued = inOrder().filter(fits).map((row) => ({ row, lane: 0, value: SORT_KEYS[key](row) ?? null }));
  return valued.sort((a, b) => (a.value === null) - (b.value === null) || sign * ((a.value > b.value) - (a.value < b.value)));
}

function tableRow({ row, lane }, at) {
  const wins = listed.winning.has(row.id);
  const line = element(
    `tr.${row.kind}${wins ? ".winning" : ""}`,
    fill(element("td.lineage"), { style: `--lane: ${listed.isTree ? lane : 0}` }, []),
    element("td.id", row.id === "baseline" ? "base" : row.id),
    element("td.score", row.score === null ? element("i", row.parent ? row.outcome : "none") : number(row.score)),
    element("td.cost", row.costText?.replace("at least ", "≥")),
    element("td.seconds", row.timeText),
    element(
      "td.text",
      wins && row.id === String(campaign.best) && element("mark.best", "best"),
      row.verdict && row.id !== String(campaign.best) && element("mark", row.verdict),
      row.failedAudit && element("mark", FAILED_AUDIT),
      listed.front.has(row.id) && element("mark", "front"),
      row.merged.length > 0 && element("mark", `merges ${row.merged.join(", ")}`),
      row.id === "baseline" ? "The baseline" : row.text.slice(0, 200),
    ),
  );
  return fill(line, { id: `row-${row.id}`, "aria-rowindex": at + 2 }, []);
}

function drawRows(always) {
  const { laid, places } = listed;
  const top = Math.floor(tree.scrollTop / ROW);
  const bottom = Math.min(laid.length, top + Math.ceil(tree.clientHeight / ROW));
  if (always || top < listed.first || bottom > listed.last) {
    const spare = laid.length <= DRAWN_WHOLE ? Infinity : SPARE_ROWS;
    const first = (listed.first = Math.max(0, Math.min(top, laid.length) - spare));
    const last = (listed.last = Math.min(laid.length, bottom + spare));
    const gap = (key, count) => (count ? [fill(keyed(key, element("tr")), { style: `height: ${count * ROW}px`, "aria-hidden": true }, [])] : []);
    const lines = laid.slice(first, last).map((place, at) => tableRow(place, first + at));
    updateChildren(grid.tBodies[0], [...gap("above", first), ...lines, ...gap("below", laid.length - last)]);
    one("#tree > svg").replaceChildren(...(listed.isTree ? edges(laid, places, first, last, listed.winning) : []));
  }
  grid.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  document.getElementById(`row-${selectedId()}`)?.setAttribute("aria-selected", "true");
  grid.setAttribute("aria-activedescendant", `row-${selectedId()}`);
}

function showTable() {
  const laid = wantedRows();
  const { key, sign } = sorting();
  const isTree = key === "lineage" && laid.length === rows.size;
  const winning = new Set(campaign.line.length ? ["baseline", ...campaign.line.map(String)] : []);
  const places = new Map(laid.map(({ row }, at) => [row.id, at]));
  listed = { laid, places, isTree, winning, front: new Set(campaign.front.map(String)) };
  const lanes = isTree ? laid.reduce((most, { lane }) => Math.max(most, lane), 0) : 0;
  const width = laid.reduce((most, { row }) => Math.max(most, (number(row.score) || row.outcome).length), 7);
  tree.style.cssText = `--row: ${ROW}px; --lane-width: ${LANE}px; --lanes: ${lanes}; --score-width: ${width}ch`;
  grid.setAttribute("aria-rowcount", laid.length + 1);
  for (const button of grid.querySelectorAll("button")) {
    button.parentNode.ariaSort = button.value !== key ? null : key === "lineage" ? "other" : sign > 0 ? "ascending" : "descending";
  }
  const outcomes = new Set([...rows.values()].flatMap((row) => (row.failedAudit ? [row.outcome, FAILED_AUDIT] : row.outcome))).add(choice.outcome ?? "baseline");
  outcomes.delete("baseline");
  outcomes.delete(ANY_FAILURE);
  offer(one("[name=outcome]"), [["", "Any outcome"], [ANY_FAILURE, "Any failure"], ...[...outcomes].sort().map((name) => [name, name])], choice.outcome ?? "");
  one("[name=search]").value = choice.search ?? "";
  one("#found").textContent = laid.length === rows.size ? "" : `${laid.length - places.has("baseline")} of ${rows.size - 1}`;
  drawRows(true);
}

function revealRow() {
  const top = (listed.places.get(selectedId()) ?? 0) * ROW - tree.scrollTop;
  const beyond = top < 0 ? top : Math.max(0, top + 2 * ROW - tree.clientHeight);
  tree.scrollTop += Math.abs(beyond) > ROW ? top - tree.clientHeight / 2 : beyond;
  drawRows();
}

tree.addEventListener("scroll", () => drawRows());
one("[name=search]").addEventListener("input", (event) => choose({ search: event.target.value }, "search"));

grid.addEventListener("mousedown", (event) => {
  if (!event.shiftKey) return;
  event.preventDefault(); // or the browser would select all text since the last click
  grid.focus({ preventScroll: true });
});

grid.addEventListener("click", (event) => {
  const key = event.target.closest("button")?.value;
  const id = event.target.closest("tr[id]")?.id.slice("row-".length);
  if (id) choose(event.shiftKey ? { against: id } : { node: id });
  if (id && event.shiftKey) showComparison().then(bringIntoView);
  if (!key) return;
  const falls = key === "cost" || key === "seconds" || (key === "score" && wayOf(campaign.metric) > 0);
  const [usual, other] = falls ? [`-${key}`, key] : [key, `-${key}`];
  choose({ sort: key === "lineage" ? "" : choice.sort === usual ? other : usual });
  tree.scrollTop = 0;
});

grid.addEventListener("keydown", (event) => {
  const { laid, places } = listed;
  if (event.altKey || event.ctrlKey || event.metaKey || event.target !== grid || !laid.length) return;
  const id = selectedId();
  const at = places.get(id) ?? -1;
  const row = (index) => laid[Math.min(Math.max(index, 0), laid.length - 1)].row.id;
  const move = {
    ArrowDown: () => row(at + 1),
    ArrowUp: () => row(at - 1),
    PageDown: () => row(at + 15),
    PageUp: () => row(at - 15),
    Home: () => row(0),
    End: () => row(Infinity),
    ArrowLeft: () => rows.get(id).parent,
    ArrowRight: () => laid.find((place) => place.row.parent === id)?.row.id,
  }[event.key];
  if (move) choose({ node: move() ?? id }, "keys");
  else if (event.key === "Enter") pane.focus();
  else return;
  event.preventDefault();
});
