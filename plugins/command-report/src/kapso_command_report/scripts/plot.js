// Draws a chart, with one path for each kind of mark however many there are, and takes its clicks.
const HEIGHT = 190;
const TOP = 10;
const LEGEND = {
  scores: "candidate",
  start: "baseline",
  "best-so-far": "best so far",
  front: "front",
  baseline: "baseline",
  holdouts: "holdout",
  "holdout-baseline": "its baseline",
  unranked: "not ranked",
  limit: "limit",
  failures: "failed",
  changes: "output changed",
  idles: "no change",
  outs: "not ranked",
};
const DOTS = ["holdouts", "unranked", "scores", "start", "best"];
const TICKS = ["idles", "outs", "changes", "failures"];
const targets = new Map(); // for each figure, where its marks are

function legend(kinds) {
  const item = (kind) => {
    const d = DOTS.includes(kind) ? "M8 6h.01" : TICKS.includes(kind) ? "M8 1v10" : "M0 6h16";
    return element("li", shape("svg", { "aria-hidden": true }, shape("path", { class: kind, d })), LEGEND[kind]);
  };
  return element("ul.legend", Object.keys(LEGEND).filter((kind) => kinds[kind]).map(item));
}

// A mark is {id, kind, x, y}, and stands below the axis without y. A rule is {kind, x} or {kind, y}.
// `stairs` is {kind, points}, which it joins by going across first.
function plot(figure, { title, xLabel, across, up, marks, rules, stairs, note = "", whole }) {
  const svg = figure.querySelector(".plot");
  const yTicks = ticks(up, 6);
  const left = Math.max(...yTicks.map(([, label]) => label.length), 1) * LETTER + 8;
  const width = Math.max(svg.clientWidth - left - 12, 20);
  const x = (value) => Math.round(10 * (left + width * shareOf(across, value))) / 10;
  const y = (value) => Math.round(10 * (TOP + HEIGHT * (1 - shareOf(up, value)))) / 10;
  const bottom = TOP + HEIGHT;
  const paths = {};
  const add = (kind, d) => (paths[kind] = (paths[kind] ?? "") + d);
  for (const [value] of yTicks) add("grid", `M${left} ${y(value)}h${width}`);
  add("axis", `M${left} ${bottom}h${width}`);
  for (const rule of rules) add(rule.kind, "x" in rule ? `M${x(rule.x)} ${TOP}V${bottom}` : `M${left} ${y(rule.y)}h${width}`);
  stairs?.points.forEach((point, at) => add(stairs.kind, at ? `H${x(point.x)}V${y(point.y)}` : `M${x(point.x)} ${y(point.y)}`));
  const placed = marks.map((mark) => ({ ...mark, left: x(mark.x), top: mark.y === undefined ? bottom + 8 : y(mark.y) }));
  for (const kind of [...DOTS, ...TICKS]) {
    for (const mark of placed) {
      if (mark.kind === kind) add(kind, mark.y === undefined ? `M${mark.left} ${bottom + 4}v8` : `M${mark.left} ${mark.top}h.01`);
    }
  }
  const text = (content, attributes) => shape("text", { "text-anchor": "middle", ...attributes }, content);
  svg.replaceChildren(
    ...Object.entries(paths).map(([kind, d]) => shape("path", { class: kind, d })),
    ...yTicks.map(([value, label]) => text(label, { x: left - 8, y: y(value) + 4, "text-anchor": "end" })),
    ...ticksAcross(across, width, whole).map(([value, label]) => text(label, { class: "across", x: x(value), y: bottom + 28 })),
    text(xLabel.slice(0, 32), { x: left + width / 2, y: bottom + 46 }),
    shape("path", { class: "chosen" }),
    shape("path", { class: "pointed" }),
  );
  svg.classList.toggle("dense", marks.length > 300);
  svg.ariaLabel = `${title}. The table lists the same nodes.`;
  const outside = (axis, value) => value < axis.low || value > axis.high;
  const beyond = marks.filter((mark) => outside(up, mark.y) || outside(across, mark.x)).length;
  const remark = beyond ? ` Values off the scale are drawn at its edge (${beyond}).` : "";
  figure.querySelector("h3")?.replaceChildren(title);
  figure.querySelector("figcaption").replaceChildren(legend(paths), note + remark);
  targets.set(figure, placed);
}

const spot = (mark) => (mark ? `M${mark.left} ${mark.top}h.01` : "");

function markSelection() {
  for (const [figure, placed] of targets) {
    figure.querySelector(".chosen").setAttribute("d", spot(placed.find((mark) => mark.id === selectedId())));
  }
}

for (const svg of document.querySelectorAll(".plot")) {
  const nearest = (event) => {
    const box = svg.getBoundingClientRect();
    let [found, reach] = [null, 20];
    for (const mark of targets.get(svg.parentNode) ?? []) {
      const distance = Math.hypot(box.left + mark.left - event.clientX, box.top + mark.top - event.clientY);
      if (distance < reach) [found, reach] = [mark, distance];
    }
    return found;
  };
  const point = (mark) => {
    svg.querySelector(".pointed")?.setAttribute("d", spot(mark));
    svg.style.cursor = mark ? "pointer" : "";
    svg.parentNode.title = mark ? `${nameOf(mark.id)}: ${number(mark.y) || rows.get(mark.id)?.outcome}` : "";
  };
  svg.addEventListener("pointermove", (event) => point(nearest(event)));
  svg.addEventListener("pointerleave", () => point(null));
  svg.addEventListener("click", (event) => nearest(event) && visit(nearest(event).id));
}
