// Writes V8's CPU profile of every Node process or worker that loads this file.
const { readFileSync, writeFileSync } = require("fs");
const { SourceMap } = require("module");
const { pathToFileURL } = require("url");

function sourceMapOf({ url, sourceMapURL }) {
  if (!sourceMapURL || url.includes("/node_modules/")) return null;
  try {
    const script = url.startsWith("file:") ? new URL(url) : pathToFileURL(url);
    const isInline = sourceMapURL.startsWith("data:");
    const base = isInline ? script : new URL(sourceMapURL, script);
    const text = isInline ? Buffer.from(sourceMapURL.split(",")[1], "base64") : readFileSync(base);
    return { base, map: new SourceMap(JSON.parse(text)) };
  } catch {
    return null;
  }
}

// TypeScript and test runners run other lines than those that were written.
function toSourceLines(nodes, scripts) {
  const maps = new Map([...scripts].map(([id, script]) => [id, sourceMapOf(script)]));
  for (const { callFrame, positionTicks = [] } of nodes) {
    const { base, map } = maps.get(callFrame.scriptId) ?? {};
    const start = map?.findEntry(callFrame.lineNumber, callFrame.columnNumber);
    if (!start?.originalSource) continue;
    callFrame.url = new URL(start.originalSource, base).href;
    callFrame.lineNumber = start.originalLine;
    for (const tick of positionTicks) {
      const found = map.findEntry(tick.line - 1, 1e9);
      tick.line = found.originalSource === start.originalSource ? found.originalLine + 1 : 0;
    }
  }
}

const folder = process.env.KAPSO_SAMPLES;
if (folder && process.features.inspector) {
  const { isMainThread, threadId } = require("worker_threads");
  const session = new (require("inspector").Session)();
  let parts = 0;
  const scripts = new Map();
  session.on("Debugger.scriptParsed", ({ params }) => scripts.set(params.scriptId, params));
  const write = () =>
    session.post("Profiler.stop", (error, result) => {
      const path = `${folder}/${process.pid}-${threadId}-${parts++}.node`;
      if (error) return;
      session.post("Debugger.enable"); // which lists the scripts
      session.post("Debugger.disable");
      toSourceLines(result.profile.nodes, scripts);
      writeFileSync(path, JSON.stringify(result.profile));
    });
  // With this optimization, the time of `includes` is charged to the wrong function.
  require("v8").setFlagsFromString("--no-turbo-inline-array-builtins");
  session.connect();
  session.post("Profiler.enable");
  session.post("Profiler.start");
  process.on("exit", write);
  // A test runner ends its workers without an exit event.
  if (!isMainThread) {
    setInterval(() => (write(), session.post("Profiler.start")), 500).unref();
  } else if (process.send) {
    process.once("SIGTERM", () => {
      write();
      if (!process.listenerCount("SIGTERM")) process.kill(process.pid, "SIGTERM");
    });
  }
}
