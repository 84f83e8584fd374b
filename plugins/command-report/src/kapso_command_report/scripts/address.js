// All that the user has chosen is in the address: #node-5&against=baseline&sort=-cost
let choice = {};
let lastKind = null;
let usualId = null; // the best node when the page was opened

function readAddress() {
  const [first, ...rest] = location.hash.slice(1).split("&");
  const named = first.startsWith("node-");
  choice = Object.fromEntries(new URLSearchParams((named ? rest : [first, ...rest]).join("&")));
  if (named) choice.node = first.slice("node-".length);
  lastKind = null;
}

// A run of changes of one `kind`, such as of key presses, is one step for the Back button.
function choose(changes, kind = null) {
  choice = Object.fromEntries(Object.entries({ ...choice, ...changes }).filter(([, value]) => value));
  if (choice.against) choice.node ??= usualId;
  const { node, ...rest } = choice;
  const hash = `#${[node && `node-${node}`, String(new URLSearchParams(rest))].filter(Boolean).join("&")}`;
  if (hash !== (location.hash || "#")) history[kind && kind === lastKind ? "replaceState" : "pushState"](null, "", hash);
  lastKind = kind;
  show();
}

const selectedId = () => (rows.has(choice.node) ? choice.node : usualId);
