// Asks the server what has changed, once a second while the page can be seen.
function takeChanges(changes) {
  source.version = changes.version;
  for (const [id, html] of Object.entries(changes.parts)) {
    const fresh = Object.assign(element("div"), { innerHTML: html }); // from the templates, which escape all text
    updateChildren(document.getElementById(id), [...fresh.childNodes]);
  }
  Object.assign(campaign, changes.campaign);
  for (const [id, row] of Object.entries(changes.rows)) row ? putRow(row) : rows.delete(id);
  document.title = campaign.title;
  colourOpenFiles();
  if (Object.keys({ ...changes.rows, ...changes.campaign }).length) revision++;
  if (Object.keys(changes.campaign).length || Object.values(changes.rows).some((row) => row?.kind !== "open")) results++;
  show();
}

async function follow() {
  const warning = one("#offline");
  try {
    if (!document.hidden) takeChanges(await ask(`changes/${source.version}`));
    warning.hidden = true;
  } catch (error) {
    const cause = error instanceof TypeError ? '"kapso report --serve" does not answer.' : error.message;
    warning.textContent = `This page is no longer up to date. ${cause}`;
    warning.hidden = false;
  }
  setTimeout(follow, 1000);
}
