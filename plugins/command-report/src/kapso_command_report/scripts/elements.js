// Makes elements. Text from the campaign enters them only as text nodes.
const one = (selector) => document.querySelector(selector);

function fill(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

// `tag` may have classes, as in "td.amount".
function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), classes.length ? { class: classes.join(" ") } : {}, children);
}

function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Tells an element from others like it when its parent is brought up to date.
const keyed = (key, made) => fill(made, { "data-key": key }, []);

const nameOf = (id) => (id === "baseline" ? "Baseline" : `Node ${id}`);
const linkTo = (id) => fill(element("a", nameOf(id)), { href: `#node-${id}` }, []);

function number(value, digits = campaign.digits) {
  if (value === null || value === undefined) return "";
  const whole = Math.abs(value) >= 10 ** (digits - 1) && Math.abs(value) < 1e15;
  return whole ? value.toFixed(0) : String(Number(value.toPrecision(digits)));
}

// The last column takes the room that is left.
function sheet(heads, lines) {
  const cell = (tag, content, at) =>
    element(`${tag}.${at === 0 ? "name" : at === heads.length - 1 ? "rest" : "amount"}`, content);
  const line = (tag, cells) => element("tr", cells.map((content, at) => cell(tag, content, at)));
  const body = element("tbody", lines.map((cells) => line("td", cells)));
  return element("div.sheet", element("table", element("thead", line("th", heads)), body));
}

// Keeps the options that are right already, since a list that is open closes when it is rebuilt.
function offer(select, choices, chosen) {
  const options = [...select.options];
  const added = new DocumentFragment(); // a list goes through all its options for each that it gets
  choices.forEach(([value, label], at) => {
    const present = options[at];
    if (!present) added.append(new Option(label, value));
    else if (present.value !== value || present.text !== label) Object.assign(present, { value, text: label });
  });
  for (const option of options.slice(choices.length)) option.remove();
  select.append(added);
  if (select.value !== chosen) select.value = chosen;
}
