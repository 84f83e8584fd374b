// The shortest way from one list to another, by Myers's method, as a text of " ", "-" and "+".
const MOST_EDITS = 3000; // beyond which the memory grows too large, and all is replaced

function shortestEdit(old, fresh) {
  const rounds = [];
  const comesFromAbove = (before, edits, k) =>
    k === -edits || (k !== edits && before[k + edits - 2] < before[k + edits]);
  for (let edits = 0; edits <= MOST_EDITS; edits++) {
    // For each diagonal k, at the index k + edits: how far into `old` this many edits reach.
    const before = rounds.at(-1);
    const reach = new Int32Array(2 * edits + 1);
    rounds.push(reach);
    for (let k = -edits; k <= edits; k += 2) {
      let x = !edits ? 0 : comesFromAbove(before, edits, k) ? before[k + edits] : before[k + edits - 2] + 1;
      while (x < old.length && x - k < fresh.length && old[x] === fresh[x - k]) x++;
      reach[k + edits] = x;
      if (x < old.length || x - k < fresh.length) continue;
      let script = "";
      for (; edits; edits--) {
        const added = comesFromAbove(rounds[edits - 1], edits, k);
        k += added ? 1 : -1;
        const start = rounds[edits - 1][k + edits - 1];
        script = (added ? "+" : "-") + " ".repeat(x - start - (added ? 0 : 1)) + script;
        x = start;
      }
      return " ".repeat(x) + script;
    }
  }
  return "-".repeat(old.length) + "+".repeat(fresh.length);
}
