// Random choices from KAPSO_SEED, and the timing of a benchmark.
"use strict";
const { createHash } = require("crypto");

const digest = (text) => createHash("sha256").update(text).digest();
let state = digest(process.env.KAPSO_SEED ?? "0").readUInt32LE();

function below(count) {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return Math.floor((state / 2 ** 32) * count);
}

const choice = (items) => items[below(items.length)];
const several = (count, make) => Array.from({ length: count }, () => make());

function time(inputs, rounds, work) {
  let results;
  const began = process.cpuUsage();
  for (let round = 0; round < rounds; round++) results = inputs.map((input) => work(input));
  const { user, system } = process.cpuUsage(began);
  console.log(`checksum ${digest(JSON.stringify(results)).toString("hex", 0, 4)}`);
  console.log(`seconds: ${((user + system) / 1e6).toFixed(6)}`);
}

module.exports = { below, choice, several, time };
