// Reads the command lines of a made-up build tool.
"use strict";
const minimist = require("./");
const { below, choice, several, time } = require("./seeded");

const options = {
  boolean: ["verbose", "watch", "colour", "force"],
  string: ["output", "mode"],
  alias: { v: "verbose", w: "watch", o: "output", j: "jobs", f: "force" },
  default: { jobs: 4, mode: "debug", port: 8080, retries: 2 },
};
const word = () => choice(["src", "build", "index", "main", "release", "cache"]);
const argument = () =>
  choice([
    [`--output=${word()}/${word()}`],
    ["--mode", word()],
    ["--port", String(1024 + below(9000))],
    ["-j", String(1 + below(16))],
    [choice(["-v", "-vw", "-wf", "--watch", "--no-colour"])],
    [`--define.${word()}=${below(100)}`],
    [`${word()}/${word()}.js`],
  ]);

time(several(2000, () => several(3 + below(6), argument).flat()), 15, (args) => minimist(args, options));
