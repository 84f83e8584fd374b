// Colours diffs: each run of added, removed or other lines gets a span.
function colour(pre) {
  const runs = [];
  let inHunk = false;
  for (const line of pre.textContent.replace(/\n$/, "").split("\n")) {
    inHunk = line.startsWith("@@") || (inHunk && !line.startsWith("diff "));
    const kind = inHunk ? { "+": "added", "-": "removed", "@": "heading" }[line[0]] ?? "same" : "heading";
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, text: "" });
    runs.at(-1).text += line + "\n";
  }
  pre.className = "diff coloured";
  pre.replaceChildren();
  for (const { kind, text } of runs) pre.append(element(`span.${kind}`, text));
  return pre;
}

function colourOpenFiles() {
  document.querySelectorAll(".file[open] > pre:not(.coloured)").forEach(colour);
}
