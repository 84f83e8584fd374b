// The diff between any two nodes, in a page that holds only each node's diff against its parent.
//
// Both are rebuilt from their nearest common ancestor. Its files are not in the page, so a line of
// theirs is a number until a hunk shows its text. A line that no hunk shows is the same in both.
const CONTEXT = 3;

function lineAt(side, at) {
  while (side.lines.length <= at) side.lines.push(side.taken++);
  return side.lines[at];
}

function applyHunk(file, side, hunk) {
  const [head, ...lines] = hunk.replace(/\n\\ No newline.*/g, "\r").replace(/\n$/, "").split("\n");
  const [, start, length] = head.match(/\+(\d+)(?:,(\d+))?/);
  const from = length === "0" ? Number(start) : start - 1;
  const result = [];
  let at = from;
  lineAt(side, from - 1);
  for (const line of lines) {
    const old = line[0] === "+" ? null : lineAt(side, at++);
    if (typeof old === "number") file.seen.set(old, line.slice(1));
    if (line[0] !== "-") result.push(line.slice(1));
  }
  side.lines = side.lines.slice(0, from).concat(result, side.lines.slice(at));
}

function applyDiff(files, which, diff) {
  for (const part of diff.split(/(?:^|(?<=\n))diff --git /).slice(1)) {
    const [head, ...hunks] = part.split(/(?<=\n)@@ /);
    const name = head.split("\n")[0];
    if (!files.has(name)) {
      const start = { blob: head.match(/\nindex (\w+)/)?.[1], mode: head.match(/\nold mode (\d+)/)?.[1] };
      files.set(name, { seen: new Map(), sides: [0, 1].map(() => ({ lines: [], taken: 0, ...start })) });
    }
    const file = files.get(name);
    const side = file.sides[which];
    side.blob = head.match(/\nindex \w+\.\.(\w+)/)?.[1] ?? side.blob;
    side.mode = head.match(/\nnew mode (\d+)/)?.[1] ?? side.mode;
    if (head.includes("\nThe change is too large")) side.blob = `large on side ${which}`;
    file.opaque ||= /\n(Binary files|The change is too large)/.test(head);
    for (const hunk of hunks) applyHunk(file, side, hunk);
  }
}

function hunksOf(file) {
  const known = Math.max(...file.sides.map((side) => side.taken));
  const [old, fresh] = file.sides.map((side) => {
    while (side.taken < known) side.lines.push(side.taken++);
    return side.lines.map((line) => (typeof line === "number" ? file.seen.get(line) ?? line : line));
  });
  const script = shortestEdit(old, fresh);
  const hunks = [];
  let [x, y, hunk] = [0, 0, null];
  [...script].forEach((sign, at) => {
    const line = sign === "+" ? fresh[y] : old[x];
    const near = script.slice(Math.max(0, at - CONTEXT), at + CONTEXT + 1).trim();
    if (!near || (sign === " " && typeof line === "number")) hunk = null;
    else {
      if (!hunk) hunks.push((hunk = { x, y, olds: 0, news: 0, text: "" }));
      const text = typeof line === "number" ? "[a line that this page does not hold]" : line;
      hunk.text += `${sign}${text.replace(/\r$/, "\n\\ No newline at end of file")}\n`;
      hunk.olds += sign !== "+";
      hunk.news += sign !== "-";
    }
    x += sign !== "+";
    y += sign !== "-";
  });
  const range = (start, length) => `${start + Math.sign(length)},${length}`;
  return hunks.map((h) => `@@ -${range(h.x, h.olds)} +${range(h.y, h.news)} @@\n${h.text}`).join("");
}

function ancestry(id) {
  const line = [];
  for (let at = id; at; at = rows.get(at).parent) line.push(at);
  return line.reverse();
}

async function diffBetween(oldId, newId) {
  if (isServed()) return ask(`diff/${oldId}/${newId}`);
  const lines = [ancestry(oldId), ancestry(newId)];
  const shared = lines[0].filter((id, at) => id === lines[1][at]).length;
  const files = new Map();
  for (const [which, line] of lines.entries()) {
    for (const id of line.slice(shared)) {
      const entry = await textsOf(id);
      const diff = (entry.link ?? entry.texts).Diff ?? "";
      if (entry.lost || (diff && !diff.startsWith("diff --git "))) {
        throw new Error(`This page lacks a part of node ${id}'s diff. "kapso report --serve" compares any two.`);
      }
      applyDiff(files, which, diff);
    }
  }
  const parts = [...files.keys()].sort().map((name) => {
    const file = files.get(name);
    const [old, fresh] = file.sides;
    const modes = old.mode === fresh.mode ? "" : `mode ${old.mode ?? "as before"} becomes ${fresh.mode ?? "as before"}\n`;
    const opaque = old.blob === fresh.blob ? "" : "The files differ, but are binary, empty or too large.\n";
    const text = modes + ((!file.opaque && hunksOf(file)) || opaque);
    return text && `diff --git ${name}\n${text}`;
  });
  return parts.join("");
}
