// Splits the commands of made-up build scripts, and quotes their words again.
"use strict";
const { parse, quote } = require("./");
const { below, choice, several, time } = require("./seeded");

const env = { HOME: "/home/user", TARGET: "release", JOBS: "8" };
const word = () => choice(["src", "build", "index", "main", "release", "cache", "node_modules"]);
const argument = () =>
  choice([
    `--${word()}`,
    `--${word()}=${below(100)}`,
    `${word()}/${word()}/${word()}.js`,
    `./${word()}/${word()}`,
    word(),
    choice([`"${word()} ${word()}"`, `'${word()} ${word()}'`, "$HOME/bin", "${TARGET}", "&&", "|"]),
  ]);
const command = () => [choice(["node", "make", "cp", "git"]), ...several(3 + below(10), argument)].join(" ");

time(several(2000, command), 10, (line) => quote(parse(line, env)));
