// Prints what minimist makes of mutations of its tests' arguments, under random options.
"use strict";
const minimist = require("./");
const { CASES, mutated, print } = require("./mutations");
const { below, choice, several } = require("./seeded");

for (let done = 0; done < CASES; done++) {
  const args = several(1 + below(5), mutated);
  const name = () => choice(args).replace(/^-+|=.*/g, "");
  const all = {
    boolean: choice([true, [name()]]),
    string: [name()],
    alias: { [name()]: mutated() },
    default: { [name()]: choice([true, false, below(100), mutated()]) },
    stopEarly: true,
    "--": true,
  };
  print(minimist, args, Object.fromEntries(Object.entries(all).filter(() => below(4) === 0)));
}
