// Two candidates side by side: their metrics, their cases and the diff between them.
const comparison = one("#compare");
const against = one("[name=against]");
const LISTED_AT_ONCE = 300;
let comparing = 0;
let listIsUsed = false;

// `judge` gives a line's direction, and any doubt on its difference.
function sideBySide(title, ids, [old, fresh], judge, label = (name) => name) {
  const names = [...new Set([...old.keys(), ...fresh.keys()])];
  const lines = names.map((name) => {
    const values = [old.get(name), fresh.get(name)];
    return [label(name), ...values.map((value) => number(value)), difference(...values, ...judge(name))];
  });
  return names.length > 0 && keyed(title, sheet([title, ...ids.map(nameOf), "Difference"], lines));
}

function withLimits(metric) {
  const limits = campaign.limits.filter(([name]) => name === metric);
  return element("span", `${metric} `, limits.map(([, value, side]) => element("small", `at ${side} ${number(value)}`)));
}

function standingOf(row, entry, other) {
  if (row.id === "baseline") return null;
  if (row.score === null) return element("p.notice", `${nameOf(row.id)} is not ranked: ${row.outcome}. ${entry.objection ?? ""}`);
  return other.id === "baseline" && row.verdict && element("p", element("b", `${nameOf(row.id)} against the baseline: `), entry.facts?.Verdict ?? row.verdict);
}

async function compared(ids) {
  if (!rows.has(ids[0])) throw new Error(`This campaign has no node ${ids[0]} to compare with.`);
  const open = ids.find((id) => rows.get(id).kind === "open");
  if (open) throw new Error(`${nameOf(open)} is unfinished, and cannot be compared yet.`);
  const entries = await Promise.all(ids.map(textsOf));
  const cases = entries.map((entry) => new Map(entry.cases.map(([name, score]) => [name, score])));
  const diff = await diffBetween(...ids).then(
    (text) => (text ? colour(element("pre", text)) : element("p", "Their files are the same.")),
    (error) => element("p.notice", error.message),
  );
  const pair = ids.map((id) => rows.get(id));
  // Only the score is read repeatedly, so under noise nothing shows that another difference is real.
  const noisy = isNoisy();
  const ranked = pair.every((row) => row.score !== null || row.id === "baseline");
  const byMetric = (name) => (name === campaign.metric ? [wayOf(name), doubtOnScores(pair)] : [noisy ? 0 : wayOf(name)]);
  return [
    ...pair.map((row, at) => standingOf(row, entries[at], pair[1 - at])),
    sideBySide("Metric", ids, pair.map((row) => row.metrics), byMetric, withLimits),
    sideBySide("Case", ids, cases, () => [ranked && !noisy ? wayOf(campaign.metric) : 0]),
    diff,
  ].filter(Boolean);
}

async function showComparison() {
  const request = ++comparing;
  const ids = [choice.against, selectedId()];
  const content = choice.against && (await compared(ids).catch((error) => [element("p.notice", error.message)]));
  if (request !== comparing) return;
  comparison.hidden = !content;
  const title = content && `From ${nameOf(ids[0]).toLowerCase()} to ${nameOf(ids[1]).toLowerCase()}`;
  if (title && title !== comparison.firstChild?.textContent) pane.scrollTop = 0;
  updateChildren(comparison, content ? [element("h2", title), ...content] : []);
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
