// The selected candidate: what went wrong, its facts, its steps and its diff.
const pane = one("#node");
const account = one("#account");
const PREFORMATTED = /^(Prompt|Reply|Output|Error|First difference|External error|Repair \d+ failed.*)$/;
let described = { id: null, content: null, request: 0, running: false };

function textBlocks(texts = {}) {
  return Object.entries(texts).flatMap(([label, text]) => [
    keyed(label, element("h4", label)),
    keyed(label, label === "Diff" ? colour(element("pre", text)) : element(PREFORMATTED.test(label) ? "pre" : "p", text)),
  ]);
}

function stepItem(id, step, at) {
  const summary = [
    element("b", step.name),
    step.state && element(step.state === "failed" ? "i.bad" : "i", step.state),
    element("small", step.facts),
    step.gist,
  ];
  const log = async () => {
    const text = await ask(`log/${id}/${at}`).catch((error) => error.message);
    return [element("pre", text || (step.state === "running" ? "Nothing is printed yet." : "Nothing was printed."))];
  };
  return element("li", fold(summary, () => [...textBlocks(step.texts), ...(isServed() ? [fold("The whole log", log)] : [])]));
}

function factList(row, facts = {}) {
  const others = [...row.metrics].filter(([name]) => name !== campaign.metric || row.score === null);
  const pairs = [
    ["Parent", row.parent && linkTo(row.parent)],
    ...row.merged.map((id) => ["Merges", linkTo(id)]),
    ["Same files as", (row.twin ?? null) !== null && linkTo(String(row.twin))],
    ["Outcome", row.kind === "open" ? `${row.outcome}. ${row.text}` : row.parent && row.outcome],
    ["Score", number(row.score, Math.max(10, campaign.digits))],
    ["Metrics", others.map(([name, value]) => `${name} ${number(value, 6)}`).join(", ")],
    ["Cost", row.costText],
    ["Time", row.timeText],
    ...Object.entries(facts),
  ];
  return element("dl", pairs.flatMap(([label, value]) => (value ? [element("dt", label), element("dd", value)].map((part) => keyed(label, part)) : [])));
}

function description(row, entry, missing) {
  const cases = entry.cases ?? [];
  const caseSheet = () => [sheet(["Case", "Score", "Feedback"], cases.map(([name, score, text]) => [name, number(score, 6), text]))];
  const steps = (entry.steps ?? []).map((step, at) => stepItem(row.id, step, at));
  return [
    missing && element("p.notice", `This campaign has no node ${missing}. ${nameOf(row.id)} is shown in its place.`),
    element("h3", nameOf(row.id)),
    element("div.trouble", textBlocks(entry.trouble)),
    factList(row, entry.facts),
    textBlocks(entry.said),
    steps.length > 0 && [element("h4", "Steps"), element("ol.steps", steps)],
    textBlocks(entry.texts),
    cases.length > 0 && fold(`Cases (${cases.length})`, caseSheet),
    entry.shortened && element("p.notice", 'Long texts are shortened in this file. "kapso report --serve" shows them whole.'),
  ].flat().filter(Boolean);
}

async function showNode() {
  const id = selectedId();
  const missing = choice.node !== id && choice.node;
  const request = ++described.request;
  const entry = await textsOf(id).catch((error) => ({ trouble: { "Its texts cannot be loaded": error.message } }));
  if (request !== described.request) return;
  const row = rows.get(id);
  const content = JSON.stringify([row, [...row.metrics], entry, missing]);
  const running = isServed() && Boolean(entry.steps?.some((step) => step.state === "running"));
  if (content === described.content && !running) return;
  if (id === described.id) updateChildren(account, description(row, entry, missing));
  else {
    if (pane.contains(document.activeElement)) pane.focus({ preventScroll: true });
    account.replaceChildren(...description(row, entry, missing));
    pane.scrollTop = 0;
  }
  Object.assign(described, { id, content, running });
}
