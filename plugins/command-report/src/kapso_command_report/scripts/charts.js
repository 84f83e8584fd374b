// Chooses what the three charts show.
const BELOW_THE_AXIS = { failed: "failures", changed: "changes", idle: "idles", out: "outs" };
const ITERATION = { name: "iteration", label: "Iteration", of: (row) => row.iteration, whole: true };

const finishedRows = () => [...rows.values()].filter((row) => row.iteration).sort((a, b) => a.iteration - b.iteration);
const limitsOn = (metric) => campaign.limits.filter(([name]) => name === metric).map(([, value]) => value);

function dotKind(row) {
  if (row.kind !== "scored") return row.id === "baseline" ? "start" : "unranked";
  return campaign.line.length && row.id === String(campaign.best) ? "best" : "scores";
}

// The spend so far at each node. Without dollars, it is time.
function spending(history) {
  if (history.some((row) => row.total)) {
    const calls = `${campaign.unpriced} call${campaign.unpriced === 1 ? "" : "s"}`;
    const note = campaign.unpriced ? `The cost of ${calls} is unknown and is left out.` : "";
    return { name: "cost", label: note ? "Dollars known to be spent" : "Dollars spent", of: (row) => row.total, note };
  }
  let sum = 0;
  const sums = new Map(history.map((row) => [row.id, (sum += row.seconds)]));
  const [unit, size] = [["Hours", 3600], ["Minutes", 60]].find(([, seconds]) => sum >= 3 * seconds) ?? ["Seconds", 1];
  const note = `${campaign.free ? "No money was spent" : "The nodes' cost in dollars is unknown"}, so time stands in for cost.`;
  return { name: "time spent", label: `${unit} of work`, of: (row) => sums.get(row.id) / size, note, empty: !sum };
}

function progress(history, metric, along) {
  const isScore = metric === campaign.metric;
  const [baseline, heldBaseline] = [metric, `holdout ${metric}`].map((name) => rows.get("baseline").metrics.get(name));
  const way = wayOf(metric);
  const marks = [];
  const records = baseline === undefined ? [] : [{ x: 0, y: baseline }];
  for (const row of history) {
    const [id, x, held] = [row.id, along.of(row), row.metrics.get(`holdout ${metric}`)];
    const y = isScore ? row.score ?? undefined : row.metrics.get(metric);
    const kind = y === undefined ? BELOW_THE_AXIS[row.kind] : dotKind(row);
    if (kind) marks.push({ id, x, y, kind });
    if (row.kind !== "scored") continue;
    if (held !== undefined) marks.push({ id, x, y: held, kind: "holdouts" });
    if (isScore && (!records.length || way * y > way * records.at(-1).y)) records.push({ x, y });
  }
  const rules = [
    { kind: "holdout-baseline", y: heldBaseline },
    { kind: "baseline", y: baseline },
    ...limitsOn(metric).map((y) => ({ kind: "limit", y })),
  ].filter((rule) => rule.y !== undefined);
  const values = marks.map((mark) => mark.y).filter((y) => y !== undefined);
  const last = records.length ? [{ x: Infinity, y: records.at(-1).y }] : [];
  return {
    title: `${isScore ? "Score" : metric} by ${along.name}`,
    xLabel: along.label,
    across: axisFromZero(history.map(along.of)),
    up: axisFor(values, way, rules.map((rule) => rule.y)),
    stairs: isScore ? { kind: "best-so-far", points: [...records, ...last] } : null,
    note: along.note,
    whole: along.whole,
    marks,
    rules,
  };
}

// The marks that no other beats on both axes, from the best on x to the best on y.
function frontOf(marks, xWay, yWay) {
  const front = [];
  for (const mark of marks.sort((a, b) => xWay * (b.x - a.x) || yWay * (b.y - a.y))) {
    if (!front.length || yWay * mark.y > yWay * front.at(-1).y) front.push(mark);
  }
  return front;
}

function tradeOff(history, xMetric, yMetric) {
  const [xWay, yWay] = [[xMetric, choice.xway], [yMetric, choice.yway]].map(([name, more]) => wayOf(name) || (more ? 1 : -1));
  const marks = [rows.get("baseline"), ...history]
    .map((row) => ({ id: row.id, kind: dotKind(row), x: row.metrics.get(xMetric), y: row.metrics.get(yMetric) }))
    .filter((mark) => mark.x !== undefined && mark.y !== undefined);
  const ranked = marks.filter((mark) => mark.kind === "scores" || mark.kind === "best");
  const axis = (key, metric) => axisFor(marks.map((mark) => mark[key]), wayOf(metric), limitsOn(metric));
  return {
    title: `${yMetric} by ${xMetric}`,
    xLabel: xMetric,
    across: axis("x", xMetric),
    up: axis("y", yMetric),
    rules: [...limitsOn(xMetric).map((x) => ({ kind: "limit", x })), ...limitsOn(yMetric).map((y) => ({ kind: "limit", y }))],
    stairs: { kind: "front", points: frontOf(ranked, xWay, yWay) },
    marks,
  };
}

// At first: a metric that the user limits or trades against the score, or else any other.
function chosenAxes(metrics) {
  const others = metrics.filter((name) => name !== campaign.metric && name !== `holdout ${campaign.metric}`);
  const rival = others.find((name) => wayOf(name) && !name.startsWith("holdout "));
  const other = others.find((name) => name.startsWith("holdout ")) ?? others[0];
  const known = choice.x === "#iteration" || choice.x === "#cost" || metrics.includes(choice.x);
  return {
    x: known ? choice.x : rival ?? "#iteration",
    y: metrics.includes(choice.y) ? choice.y : rival ? campaign.metric : other ?? metrics.at(-1),
  };
}

function showCharts() {
  const history = finishedRows();
  if ((one("#charts").hidden = !history.length)) return;
  const spent = spending(history);
  const names = new Set([campaign.metric]);
  for (const row of rows.values()) for (const name of row.metrics.keys()) names.add(name);
  const metrics = [...names];
  one("#by-cost").hidden = spent.empty === true; // migrated nodes have neither a cost nor a time
  one("#by-choice").hidden = metrics.length === 1;
  plot(one("#by-iteration"), progress(history, campaign.metric, ITERATION));
  if (!spent.empty) plot(one("#by-cost"), progress(history, campaign.metric, spent));
  if (metrics.length === 1) return;
  const axes = chosenAxes(metrics);
  const along = axes.x === "#iteration" ? ITERATION : axes.x === "#cost" ? spent : null;
  const options = metrics.map((name) => [name, name]);
  offer(one("[name=y]"), options, axes.y);
  offer(one("[name=x]"), [["#iteration", ITERATION.name], ["#cost", spent.name], ...options], axes.x);
  for (const [key, metric] of Object.entries(axes)) {
    const box = one(`[name=${key}way]`);
    box.parentNode.hidden = Boolean(along || wayOf(metric));
    box.checked = Boolean(choice[`${key}way`]);
    box.nextElementSibling.textContent = `higher ${metric} is better`;
  }
  plot(one("#by-choice"), along ? progress(history, axes.y, along) : tradeOff(history, axes.x, axes.y));
}
