// Prints what shell-quote makes of mutations of its tests' commands and words.
"use strict";
const { parse, quote } = require("./");
const { CASES, mutated, print } = require("./mutations");
const { below, choice, several } = require("./seeded");

for (let done = 0; done < CASES; done++) {
  const values = { X: mutated(), XYZ: mutated(), x: mutated() };
  const env = choice([undefined, values, (name) => values[name]]);
  if (below(3)) print(parse, mutated(), env, choice([undefined, undefined, { escape: "^" }]));
  else print(quote, several(1 + below(3), mutated));
}
