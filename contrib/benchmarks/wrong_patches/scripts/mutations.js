// Random changes to the texts that a library's tests hold.
"use strict";
const fs = require("fs");
const { inspect } = require("util");
const vm = require("vm");
const { below, choice } = require("./seeded");

const CASES = 3000;
const CHARACTERS = [...Array.from({ length: 95 }, (_, n) => String.fromCharCode(32 + n)), ..."\t\néÉß中😀"];
const LITERAL = /'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"/g;

const sources = fs.readdirSync("test").sort().map((name) => fs.readFileSync(`test/${name}`, "utf8"));
const lines = sources.flatMap((source) => source.split("\n")).filter((line) => !/^test\(|require\(|use strict/.test(line));
const texts = [...new Set(lines.flatMap((line) => line.match(LITERAL) ?? []))].map((literal) => vm.runInThisContext(literal));

// One of the texts, after up to two insertions, deletions, replacements, repetitions or splices.
function mutated() {
  let text = choice(texts);
  for (let left = below(3); left > 0; left--) {
    const start = below(text.length + 1);
    const [end, other] = [start + below(3), choice(texts)];
    const part = text.slice(start, end);
    const piece = other.slice(below(other.length + 1)).slice(0, below(12));
    text = text.slice(0, start) + choice(["", choice(CHARACTERS), part + part, part.toUpperCase(), piece]) + text.slice(end);
  }
  return text;
}

function print(call, ...values) {
  const written = (value) => inspect(value, { depth: null, breakLength: Infinity, compact: true });
  const given = written(values);
  try {
    console.log(given, written(call(...values)));
  } catch (error) {
    console.log(given, error.name);
  }
}

module.exports = { CASES, mutated, print };
