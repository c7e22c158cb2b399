"use strict";
// Reads the tables that packing.py makes. Times are microseconds since 1970.

async function unpack({ rows, columns, bytes }) {
  const letters = atob(bytes), packed = new Uint8Array(letters.length);
  for (let at = 0; at < packed.length; at++) packed[at] = letters.charCodeAt(at);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const table = { rows, words: {} };
  let offset = 0;
  for (const [name, width, start, unit, drifts, words] of columns) {
    table[name] = unpackColumn(planes.subarray(offset), rows, width, start, unit, drifts);
    table.words[name] = words;
    offset += width * rows;
  }
  return table;
}

function unpackColumn(planes, rows, width, start, unit, drifts) {
  const values = new Float64Array(rows);
  for (let row = 0, sum = start; row < rows; row++) {
    let code = 0;
    for (let plane = width - 1; plane >= 0; plane--) code = 256 * code + planes[plane * rows + row];
    const step = code && (planes[row] & 1 ? (code - 1) / 2 : -code / 2);
    values[row] = code ? (drifts ? (sum += step) : step) * unit : NaN;
  }
  return values;
}

async function unpackBars({ bars, point }) {
  const { rows, time, gap, body, above, below, spread, decides } = await unpack(bars);
  const [open, high, low, close] = [gap, above, below, body], decisions = [];
  for (let row = 0, last = 0; row < rows; row++) {
    const first = last + gap[row];
    last = first + body[row];
    open[row] = first * point;
    close[row] = last * point;
    high[row] = (Math.max(first, last) + above[row]) * point;
    low[row] = (Math.min(first, last) - below[row]) * point;
    if (decides[row] || !row) decisions.push(row);
  }
  return { rows, time, open, high, low, close, spread, decisions };
}

// The last row whose value is at most the one wanted, or -1.
function rowAt(sorted, wanted) {
  let low = -1, high = sorted.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= wanted) low = middle;
    else high = middle;
  }
  return low;
}

const wordOf = (table, name, row) => table.words[name]?.[table[name][row]] ?? "";
