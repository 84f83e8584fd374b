// Two candidates side by side: their metrics, their cases and the diff between them.
const comparison = one("#compare");
const against = one("[name=against]");
const LISTED_AT_ONCE = 300;
let comparing = 0;
let listIsUsed = false;

function difference(old, fresh, way) {
  if (old === undefined || fresh === undefined || old === fresh) return "";
  const text = `${fresh > old ? "+" : ""}${number(fresh - old, 4)}`;
  if (!way) return text;
  return way * (fresh - old) > 0 ? element("span.good", `${text} better`) : element("span.bad", `${text} worse`);
}

function sideBySide(title, ids, [old, fresh], way) {
  const names = [...new Set([...old.keys(), ...fresh.keys()])];
  const lines = names.map((name) => {
    const values = [old.get(name), fresh.get(name)];
    return [name, ...values.map((value) => number(value)), difference(...values, way(name))];
  });
  return names.length > 0 && element("div.card", sheet([title, ...ids.map(nameOf), "Difference"], lines));
}

async function compared(ids) {
  if (!rows.has(ids[0])) throw new Error(`This campaign has no node ${ids[0]} to compare with.`);
  const open = ids.find((id) => rows.get(id).kind === "open");
  if (open) throw new Error(`${nameOf(open)} is unfinished, and cannot be compared yet.`);
  const entries = await Promise.all(ids.map(textsOf));
  const cases = entries.map((entry) => new Map(entry.cases.map(([name, score]) => [name, score])));
  const diff = await diffBetween(...ids).then(
    (text) => element("div.card", text ? colour(element("pre", text)) : element("p", "Their files are the same.")),
    (error) => element("p.notice", error.message),
  );
  const metrics = sideBySide("Metric", ids, ids.map((id) => rows.get(id).metrics), wayOf);
  return element("div.panes", element("div.stack", metrics, sideBySide("Case", ids, cases, () => wayOf(campaign.metric))), diff);
}

async function showComparison() {
  const request = ++comparing;
  const ids = [choice.against, selectedId()];
  const content = choice.against && (await compared(ids).catch((error) => element("p.notice", error.message)));
  if (request !== comparing) return;
  comparison.hidden = !content;
  if (content) comparison.replaceChildren(element("h2", `From ${nameOf(ids[0]).toLowerCase()} to ${nameOf(ids[1]).toLowerCase()}`), content);
}

// A long list is slow to lay out, so it holds only the present choice until the user reaches for it.
function offerOthers() {
  const whole = listIsUsed || rows.size <= LISTED_AT_ONCE;
  const others = inOrder().filter((row) => row.kind !== "open" && (whole || row.id === "baseline" || row.id === choice.against));
  offer(against, [["", "nothing"], ...others.map((row) => [row.id, nameOf(row.id)])], choice.against ?? "");
}

for (const type of ["pointerdown", "focus"]) {
  against.addEventListener(type, () => ((listIsUsed = true), offerOthers()), { once: true });
}
