// Lays the lineage out with one row for each node, each below its parent.
const ROW = 28;
const LANE = 14;

// A node's largest branch comes last and stays in its lane, so there are at most log2(n) lanes.
function lineage() {
  const children = new Map([...rows.keys()].map((id) => [id, []]));
  const sizes = new Map();
  for (const row of inOrder().reverse()) {
    sizes.set(row.id, children.get(row.id).reduce((sum, child) => sum + sizes.get(child.id), 1));
    if (row.parent) (children.get(row.parent) ?? children.get("baseline")).push(row);
  }
  const laid = [];
  const waiting = [{ row: rows.get("baseline"), lane: 0 }];
  while (waiting.length) {
    const place = waiting.pop();
    laid.push(place);
    const below = children.get(place.row.id);
    if (!below.length) continue;
    const largest = below.reduce((most, child) => (sizes.get(child.id) > sizes.get(most.id) ? child : most));
    waiting.push({ row: largest, lane: place.lane });
    for (const row of below) if (row !== largest) waiting.push({ row, lane: place.lane + 1 });
  }
  return laid;
}

// The lines that touch the rows from `first` to `last`. `places` gives an id's index in `laid`.
function edges(laid, places, first, last, winning) {
  const paths = { edge: "", "edge winning": "", "edge merge": "" };
  const point = (at) => [(laid[at].lane + 1) * LANE, (at + 1.5) * ROW];
  laid.forEach(({ row }, at) => {
    for (const [nth, parent] of [row.parent, ...row.merged].entries()) {
      const from = places.get(parent);
      if (from === undefined || Math.max(from, at) < first || Math.min(from, at) > last) continue;
      const [[x0, y0], [x, y]] = [point(from), point(at)];
      const bend = Math.max(x0, x) + LANE;
      if (nth) paths["edge merge"] += `M${x0} ${y0}C${bend} ${y0} ${bend} ${y} ${x} ${y}`;
      else paths[winning.has(row.id) ? "edge winning" : "edge"] += `M${x0} ${y0}V${y}H${x}`;
    }
  });
  return Object.entries(paths).map(([kind, d]) => shape("path", { class: kind, d }));
}
