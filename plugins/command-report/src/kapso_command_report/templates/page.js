"use strict";
// Text from the campaign enters the page only as text nodes.
const details = JSON.parse(document.getElementById("details").textContent);
const tree = document.getElementById("tree");
const pane = document.getElementById("node");
const rows = [...tree.querySelectorAll("[role=option]")];
const idOf = (row) => row.id.slice("row-".length);
let selected;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Wraps each run of added, removed or other lines of a diff in a span.
function colour(pre) {
  const runs = [];
  let inHunk = false;
  for (const line of pre.textContent.replace(/\n$/, "").split("\n")) {
    inHunk = line.startsWith("@@") || (inHunk && !line.startsWith("diff "));
    const kind = inHunk ? { "+": "added", "-": "removed", "@": "heading" }[line[0]] ?? "" : "heading";
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, text: "" });
    runs.at(-1).text += line + "\n";
  }
  pre.className = "diff coloured";
  pre.replaceChildren();
  for (const { kind, text } of runs) pre.appendChild(element("span", text)).className = kind;
}

function describe(id) {
  const { title, parent, facts, texts, shortened } = details[id];
  const list = element("dl");
  if (parent) {
    const link = element("a", details[parent].title);
    link.href = `#node-${parent}`;
    list.append(element("dt", "Parent"), element("dd", link));
  }
  for (const [label, text] of facts) list.append(element("dt", label), element("dd", text));
  pane.replaceChildren(element("h3", title), list);
  for (const [label, text] of texts) {
    const body = element(/Diff|Output|rror/.test(label) ? "pre" : "p", text);
    if (label === "Diff") colour(body);
    pane.append(element("h4", label), body);
  }
  if (shortened) {
    const note = `Long texts are shortened here. "kapso show DIR ${id}" and "kapso diff DIR ${id}" have more.`;
    pane.appendChild(element("p", note)).className = "notice";
  }
  pane.scrollTop = 0;
}

function select(id) {
  selected?.removeAttribute("aria-selected");
  selected = document.getElementById(`row-${id}`);
  selected.setAttribute("aria-selected", "true");
  tree.setAttribute("aria-activedescendant", selected.id);
  describe(id);
  const height = selected.offsetHeight;
  const top = rows.indexOf(selected) * height - tree.scrollTop;
  const beyond = top < 0 ? top : Math.max(0, top + height - tree.clientHeight);
  tree.scrollTop += Math.abs(beyond) > height ? top - tree.clientHeight / 2 : beyond;
}

// Selects the node that an address such as #node-12 names, and brings it into view.
function follow(hash) {
  const id = hash.slice("#node-".length);
  if (!hash.startsWith("#node-") || !Object.hasOwn(details, id)) return false;
  select(id);
  tree.parentNode.scrollIntoView({ block: "nearest" });
  tree.focus({ preventScroll: true });
  return true;
}

tree.addEventListener("click", (event) => {
  const row = event.target.closest("[role=option]");
  if (row) select(idOf(row));
});

tree.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const at = rows.indexOf(selected);
  const id = idOf(selected);
  const move = {
    ArrowDown: () => at + 1,
    ArrowUp: () => at - 1,
    PageDown: () => at + 15,
    PageUp: () => at - 15,
    Home: () => 0,
    End: () => rows.length - 1,
    ArrowLeft: () => rows.findIndex((row) => idOf(row) === details[id].parent),
    ArrowRight: () => Math.max(at, rows.findIndex((row) => details[idOf(row)].parent === id)),
  }[event.key];
  if (move) select(idOf(rows[Math.min(Math.max(move(), 0), rows.length - 1)]));
  else if (event.key === "Enter") pane.focus();
  else return;
  event.preventDefault();
});

for (const chart of document.querySelectorAll(".chart")) {
  const targets = JSON.parse(chart.dataset.targets);
  const frame = chart.querySelector(".frame");
  const plot = chart.querySelector(".plot");
  const mark = chart.querySelector(".pointed");
  const nearest = (event) => {
    const box = plot.getBoundingClientRect();
    let found;
    let reach = 20;
    for (const [id, x, height] of targets) {
      const y = height ?? 1042; // failures stand below the axis
      const distance = Math.hypot(
        box.left + (x * box.width) / 1000 - event.clientX,
        box.top + (y * box.height) / 1000 - event.clientY,
      );
      if (distance < reach) [found, reach] = [{ id, x, y }, distance];
    }
    return found;
  };
  const point = (found) => {
    mark.setAttribute("d", found ? `M${found.x} ${found.y}h.01` : "");
    frame.style.cursor = found ? "pointer" : "";
    frame.title = found ? `Node ${found.id}` : "";
  };
  frame.addEventListener("pointermove", (event) => point(nearest(event)));
  frame.addEventListener("pointerleave", () => point());
  frame.addEventListener("click", (event) => follow(`#node-${nearest(event)?.id}`));
}

for (const file of document.querySelectorAll(".file")) {
  const colourOnce = () => file.open && !file.querySelector(".coloured") && colour(file.querySelector("pre"));
  file.addEventListener("toggle", colourOnce);
  colourOnce();
}

// A link whose address is the present one changes no hash.
document.addEventListener("click", (event) => {
  if (event.target.hash && event.target.hash === location.hash) follow(location.hash);
});
addEventListener("hashchange", () => follow(location.hash));
if (!follow(location.hash)) select(tree.dataset.first);
