// Axes: their range, and round values whose labels have room.
const FAR = 5; // a poor score is pinned to the edge if it lies this many spans beyond the usual ones

function padded(low, high) {
  const margin = Math.max(high / 16 - low / 16 || Math.abs(high) / 16 || 1, Math.abs(high) * 1e-12, 1e-300);
  return { low: Math.max(low - margin, -Number.MAX_VALUE), high: Math.min(high + margin, Number.MAX_VALUE) };
}

// With a `way`, a few very poor values do not flatten all the others. `anchors` are always on it.
function axisFor(values, way, anchors) {
  const sign = way || 1;
  const ranked = [...values, ...anchors].map((value) => sign * value).sort((a, b) => b - a);
  if (!ranked.length) return padded(0, 0);
  const usual = Math.min(ranked[Math.floor((ranked.length * 3) / 4)], ...anchors.map((value) => sign * value));
  const limit = way && ranked[0] > usual ? usual - FAR * (ranked[0] - usual) : -Infinity;
  const ends = [sign * ranked.findLast((value) => value >= limit), sign * ranked[0]];
  return padded(Math.min(...ends), Math.max(...ends));
}

const axisFromZero = (values) => ({ low: 0, high: values.reduce((most, value) => Math.max(most, value), 0) * 1.02 || 1 });
const shareOf = ({ low, high }, value) => Math.min(Math.max((value / 2 - low / 2) / (high / 2 - low / 2), 0), 1);

function ticks({ low, high }, most, whole) {
  const rough = Math.max(high / most - low / most, whole ? 1 : 0);
  const power = Number(`1e${Math.floor(Math.log10(rough))}`);
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const size = Math.max(Math.abs(low), Math.abs(high));
  const last = Math.floor(Math.log10(step) + 1e-9);
  const decimals = Math.min(Math.max(0, -last), 20);
  const label = (value) =>
    size >= 1e-4 && size < 1e7
      ? value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals })
      : value ? value.toExponential(Math.max(0, Math.floor(Math.log10(size)) - last)) : "0";
  const found = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) found.push([n * step + 0, label(n * step + 0)]);
  return found;
}

const LETTER = 7.7; // pixels of a label's character, at most

function ticksAcross(axis, width, whole) {
  for (let most = 8; ; most--) {
    const found = ticks(axis, most, whole);
    const room = found.length > 1 ? width * (shareOf(axis, found[1][0]) - shareOf(axis, found[0][0])) : width;
    if (most === 1 || found.every(([, label]) => label.length * LETTER + 10 <= room)) return found;
  }
}
