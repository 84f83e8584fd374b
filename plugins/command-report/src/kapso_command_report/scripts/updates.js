// Brings elements up to date in place, so that folds, focus, selection and scrolling stay.

// An element keeps its identity by `id` or `data-key`, and else by its order among those like it.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.id || node.dataset.key || (node.classList[0] ?? "")}`;
}

function updateChildren(parent, wanted) {
  const unused = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const key = keyOf(node);
    if (!unused.has(key)) unused.set(key, []);
    unused.get(key).push(node);
  }
  const nodes = wanted.map((fresh) => update(unused.get(keyOf(fresh))?.pop(), fresh));
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) node === next ? (next = next.nextSibling) : parent.insertBefore(node, next);
}

function update(node, fresh) {
  if (!node) return fresh;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(node.data)) node.appendData(fresh.data.slice(node.length));
    else node.data = fresh.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    value === null ? node.removeAttribute(name) : node.setAttribute(name, value);
  }
  if (!fresh.content) updateChildren(node, [...fresh.childNodes]);
  else {
    update(node.firstChild, fresh.firstChild);
    node.content = fresh.content;
    unfold(node);
  }
  return node;
}

async function unfold(details) {
  if (!details.open) return;
  const request = (details.request = Symbol());
  const content = await details.content();
  if (request === details.request) updateChildren(details.lastChild, content);
}

// A fold whose content is made only while it is open.
function fold(summary, content) {
  const made = Object.assign(element("details", element("summary", summary), element("div")), { content });
  made.addEventListener("toggle", () => unfold(made));
  return made;
}
