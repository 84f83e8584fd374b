// The campaign's data: from the page itself, or from the server that the page came from.
const campaign = {};
const rows = new Map(); // by id, which is text here
const source = { version: null, bundle: 1, unpacked: new Map() };
const isServed = () => source.version !== null;

async function inflate(value) {
  if (typeof value !== "string") return value;
  const text = atob(value);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function unpack(name) {
  if (!source.unpacked.has(name)) {
    source.unpacked.set(name, inflate(JSON.parse(document.getElementById(name).textContent)));
  }
  return source.unpacked.get(name);
}

async function ask(route) {
  const reply = await fetch(`/${location.pathname.split("/")[1]}/${route}`);
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function putRow(row) {
  const id = String(row.id);
  const metrics = new Map(Object.entries(row.metrics));
  const parent = row.parent === undefined ? undefined : String(row.parent);
  rows.set(id, { ...row, id, rank: id === "baseline" ? -1 : row.id, parent, merged: row.merged.map(String), metrics });
}

const inOrder = () => [...rows.values()].sort((a, b) => a.rank - b.rank);

// 1 if more of a metric is better, -1 if less is, and 0 if nobody has said.
const wayOf = (metric) => (Object.hasOwn(campaign.ways, metric) ? (campaign.ways[metric] === "maximize" ? 1 : -1) : 0);

async function load() {
  const overview = await unpack("overview");
  Object.assign(campaign, overview.campaign);
  Object.assign(source, { version: overview.version, bundle: overview.bundle });
  overview.rows.forEach(putRow);
}

async function textsOf(id) {
  if (isServed()) return ask(`texts/${id}`);
  return (await unpack("texts-chosen"))[id] ?? (await unpack(`texts-${Math.floor(id / source.bundle)}`))[id];
}
