// Says what a difference between two candidates means, and what it does not.
const STANDARD_ERRORS = 2.5;
const ENOUGH_REPEATS = 8;

const repeatedRows = () => [...rows.values()].filter((row) => row.readings > 1 && row.score !== null);
const isNoisy = () => repeatedRows().some((row) => row.spread > 0);

// The spread of one reading. It may depend on the score, so the nearest rows are asked first.
function spreadNear(score) {
  let [squares, repeats] = [0, 0];
  for (const row of repeatedRows().sort((a, b) => Math.abs(a.score - score) - Math.abs(b.score - score))) {
    if (repeats >= ENOUGH_REPEATS && squares) break;
    squares += row.spread ** 2 * (row.readings - 1);
    repeats += row.readings - 1;
  }
  return Math.sqrt(squares / repeats);
}

// Why the scores of two rows do not show which is better, or nothing if they do.
function doubtOnScores(pair) {
  if (pair.some((row) => row.score === null && row.id !== "baseline")) return "does not count";
  if (!isNoisy() || pair.some((row) => row.score === null)) return "";
  const [baseline, node] = pair[0].id === "baseline" ? pair : [pair[1], pair[0]];
  const leads = wayOf(campaign.metric) * (node.score - baseline.score) > 0;
  if (baseline.id === "baseline" && node.verdict && leads) return node.verdict === "improved" ? "" : "not confirmed";
  const margin = STANDARD_ERRORS * Math.hypot(...pair.map((row) => spreadNear(row.score) / Math.sqrt(row.readings || 1)));
  return Math.abs(node.score - baseline.score) > margin ? "" : `within the noise of ±${number(margin, 2)}`;
}

// With a `doubt`, or without a `way`, a difference is neither better nor worse.
function difference(old, fresh, way, doubt) {
  if (old === undefined || fresh === undefined || old === fresh) return "";
  const text = `${fresh > old ? "+" : ""}${number(fresh - old, 4)}`;
  if (doubt) return element("span", `${text} `, element("small", doubt));
  if (!way) return text;
  return way * (fresh - old) > 0 ? element("span.good", `${text} better`) : element("span.bad", `${text} worse`);
}
