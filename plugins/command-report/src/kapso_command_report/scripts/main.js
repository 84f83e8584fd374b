// Draws each piece of the page again when what it depends on has changed.
let revision = 0; // of the campaign's data
let results = 0; // the revision of all but the candidates in flight
const drawnFor = new Map();

function when(dependencies, draw) {
  const earlier = drawnFor.get(draw);
  drawnFor.set(draw, dependencies);
  if (!earlier || dependencies.some((value, at) => value !== earlier[at])) return draw();
}

async function show() {
  const id = selectedId();
  const row = rows.get(id);
  when([results, choice.x, choice.y, choice.xway, choice.yway, one("main").clientWidth], showCharts);
  when([revision, choice.sort, choice.outcome, choice.search], showTable);
  when([id, choice.sort, choice.outcome, choice.search], revealRow);
  when([results, choice.against], offerOthers);
  markSelection();
  await Promise.all([
    when([row, choice.node, described.running && source.version], showNode),
    when([choice.against && row, choice.against, rows.get(choice.against)], showComparison),
  ]);
}

// A comparison stands right below "Compare with", so that both are in view together.
function bringIntoView() {
  one(choice.against ? "#side" : "#lineage .panes").scrollIntoView({ block: "nearest" });
}

// Selects a node from elsewhere on the page.
function visit(id) {
  choose({ node: id });
  one("#lineage .panes").scrollIntoView({ block: "nearest" });
  grid.focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#node-"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  visit(link.hash.slice("#node-".length));
});

document.addEventListener("change", ({ target }) => {
  if (target.type === "search") return;
  choose({ [target.name]: target.type === "checkbox" ? target.checked && "higher" : target.value });
  if (target.name === "against" && target.value) showComparison().then(bringIntoView);
});

document.addEventListener("toggle", colourOpenFiles, true);

load().then(async () => {
  one("#lineage").hidden = false;
  usualId = String(campaign.best ?? "baseline");
  readAddress();
  colourOpenFiles();
  addEventListener("hashchange", () => (readAddress(), show()));
  addEventListener("resize", show);
  await show();
  if (choice.node || choice.against) {
    bringIntoView();
    grid.focus({ preventScroll: true });
  }
  if (isServed()) setTimeout(follow, 1000);
});
