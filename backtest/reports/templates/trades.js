"use strict";
// The chart and the table of trades. trade_chart.py makes the figure and packs the data.

const GAIN = "#15803d", LOSS = "#c2362b";
const PAGE_ROWS = 15, MOST_MARKED = 300, PIXELS_A_CANDLE = 5;
const FRAMES = { S1: 1, S10: 10, M1: 60, M5: 300, M15: 900, H1: 3600, H4: 14400, D1: 86400, W1: 604800, W4: 2419200 };
const SUNDAY = 3 * 86400; // the first of 1970, from which weeks are counted

const element = (id) => document.getElementById(id);
const stamp = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 16).replace("T", " ");
const money = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format;

function inflate(text) {
  const letters = atob(text), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

async function unpackBars({ bars, start, point }) {
  const bytes = new Uint8Array(await inflate(bars).arrayBuffer());
  const plane = bytes.length / 4, count = plane / 5;
  const step = (field, row) => {
    const at = field * count + row;
    const folded = bytes[at] | (bytes[at + plane] << 8) | (bytes[at + 2 * plane] << 16) | (bytes[at + 3 * plane] << 24);
    return (folded >>> 1) ^ -(folded & 1);
  };
  const [time, open, high, low, close] = Array.from({ length: 5 }, () => new Float64Array(count));
  let now = start, last = 0;
  for (let row = 0; row < count; row++) {
    const first = last + step(1, row);
    last = first + step(2, row);
    time[row] = now += step(0, row);
    open[row] = first * point;
    close[row] = last * point;
    high[row] = (Math.max(first, last) + step(3, row)) * point;
    low[row] = (Math.min(first, last) - step(4, row)) * point;
  }
  return { count, time, open, high, low, close };
}

async function unpackTrades({ trades, symbols }) {
  const columns = await inflate(trades).json(), names = Object.keys(columns);
  const digits = new Map(symbols.map((symbol) => [symbol.name, symbol.digits]));
  return columns.symbol.map((symbol, row) => {
    const trade = { number: row + 1, digits: digits.get(symbol) };
    for (const name of names) trade[name] = columns[name][row];
    return trade;
  });
}

// The last bar that opens at or before a time.
function barAt({ time, count }, seconds) {
  let low = 0, high = count;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (time[middle] <= seconds) low = middle;
    else high = middle;
  }
  return low;
}

// The bars from first to last as candles of the finest timeframe that gives no more than `most`.
function candlesOf(bars, first, last, most, { digits, seconds, timeframe }) {
  if (last - first < most) {
    const rows = Array.from({ length: last - first + 1 }, (_, at) => ({ start: first + at, end: first + at }));
    return [timeframe, rows.map((row) => candleOf(bars, row, digits))];
  }
  const frames = Object.entries(FRAMES).filter(([name, length]) => length > seconds || name === "W4");
  for (const [name, length] of frames) {
    const candles = [];
    const limit = length === FRAMES.W4 ? Infinity : most;
    for (let row = first; row <= last && candles.length <= limit; row = candles.at(-1).end + 1) {
      const opening = Math.floor((bars.time[row] - SUNDAY) / length) * length + SUNDAY;
      const start = bars.time[0] >= opening ? 0 : barAt(bars, opening - 1) + 1;
      candles.push({ start, end: barAt(bars, opening + length - 1) });
    }
    if (candles.length <= limit) return [name, candles.map((rows) => candleOf(bars, rows, digits))];
  }
}

function candleOf(bars, { start, end }, digits) {
  let high = -Infinity, low = Infinity;
  for (let row = start; row <= end; row++) {
    high = Math.max(high, bars.high[row]);
    low = Math.min(low, bars.low[row]);
  }
  const open = bars.open[start], close = bars.close[end], x = (start + end) / 2, half = 0.33 * (end - start + 1);
  const prices = [open, high, low, close].map((price, at) => `${"OHLC"[at]} ${price.toFixed(digits)}`);
  const text = `${stamp(bars.time[start])} · ${prices.join(" ")}`;
  return { x, left: x - half, right: x + half, open, high, low, close, text, colour: close >= open ? "white" : "#7b8494" };
}

class Chart {
  constructor(bokeh, symbols, trades) {
    Object.assign(this, { bokeh, symbols, trades, plot: bokeh.get_model_by_name("plot") });
    this.range = this.plot.x_range;
    window.barLabel = (tick) => {
      const time = this.bars?.time[Math.round(tick)];
      return time === undefined ? "" : stamp(time).slice(0, this.spansDays ? 10 : 16);
    };
    this.range.change.connect(() => this.drawSoon());
    window.addEventListener("resize", () => this.drawSoon());
    element("symbol").append(...symbols.map(({ name }) => new Option(name, name)));
    element("symbol").onchange = (event) => this.open(event.target.value);
    element("zoom-in").onclick = () => this.zoom(1 / 3);
    element("zoom-out").onclick = () => this.zoom(3);
    element("zoom-all").onclick = () => this.show(-1, this.bars.count);
  }

  // Shows one trade, or else the symbol's first few.
  async open(name, chosen) {
    const symbol = this.symbols.find((one) => one.name === name);
    const bars = await (symbol.unpacked ??= unpackBars(symbol));
    symbol.trades ??= this.trades
      .filter((trade) => trade.symbol === name)
      .map((trade) => Object.assign(trade, { x0: barAt(bars, trade.entry_time), x1: barAt(bars, trade.exit_time) }));
    Object.assign(this, { symbol, bars, chosen });
    element("symbol").value = name;
    this.range.setv({ bounds: [-1, bars.count], min_interval: Math.min(10, bars.count) });
    const shown = chosen ? [chosen] : symbol.trades.slice(0, 8);
    const first = shown.length ? Math.min(...shown.map((trade) => trade.x0)) : 0;
    const last = shown.length ? shown.at(-1).x1 : bars.count;
    const margin = Math.max(25, (last - first) * (chosen ? 0.5 : 0.05));
    this.show(first - margin, last + margin);
  }

  zoom(factor) {
    const { start, end } = this.range, half = Math.max(5, ((end - start) * factor) / 2);
    this.show((start + end) / 2 - half, (start + end) / 2 + half);
  }

  show(start, end) {
    this.range.setv({ start: Math.max(start, -1), end: Math.min(end, this.bars.count) });
    this.drawSoon();
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.bars && this.draw());
  }

  draw() {
    const { bars, symbol } = this, width = element("chart").clientWidth;
    const [first, last] = [this.range.start, this.range.end].map((x) => Math.min(Math.max(Math.round(x), 0), bars.count - 1));
    const [frame, candles] = candlesOf(bars, first, last, Math.max(width / PIXELS_A_CANDLE, 50), symbol);
    const inView = symbol.trades.filter((trade) => trade.x1 >= first && trade.x0 <= last);
    const marked = inView.length <= MOST_MARKED ? inView : inView.filter((trade) => trade === this.chosen);
    this.spansDays = bars.time[last] - bars.time[first] > 14 * 86400 || symbol.seconds >= 86400;
    this.plot.below[0].ticker.desired_num_ticks = Math.max(2, Math.floor(width / 190));
    this.fill("candles", candles);
    this.mark(marked);
    const whole = marked.filter((trade) => trade.x0 >= first && trade.x1 <= last);
    this.fitPrices(candles, whole, marked.find((trade) => trade === this.chosen));
    const hint = inView.length > MOST_MARKED ? ": zoom in to see them" : "";
    const count = `${inView.length.toLocaleString("en-US")} trade${inView.length === 1 ? "" : "s"}`;
    element("view").textContent = `${frame} candles, ${stamp(bars.time[first])} to ${stamp(bars.time[last])} · ${count}${hint}`;
  }

  fitPrices(candles, whole, chosen) {
    const prices = [
      ...candles.flatMap(({ low, high }) => [low, high]),
      ...whole.flatMap((trade) => [trade.entry_price, trade.exit_price]),
      ...[chosen?.entry_sl, chosen?.entry_tp].filter(Boolean),
    ];
    const low = Math.min(...prices), high = Math.max(...prices), room = 0.06 * (high - low) + this.symbol.point;
    this.plot.y_range.setv({ start: low - room, end: high + room });
  }

  mark(trades) {
    const rows = trades.map((trade) => ({
      ...trade,
      y0: trade.entry_price,
      y1: trade.exit_price,
      colour: trade.profit > 0 ? GAIN : LOSS,
      width: trade === this.chosen ? 4 : 1.5,
      marker: trade.side === "long" ? "triangle" : "inverted_triangle",
      text: `#${trade.number} ${trade.side} ${trade.lots} lots · ${trade.exit_reason} · ${money(trade.profit)}`,
    }));
    this.fill("trades", rows);
    for (const level of ["sl", "tp"]) {
      const lines = trades.map((trade) => {
        const [before, after] = [trade[`entry_${level}`], trade[`exit_${level}`]];
        return { x0: trade.x0 - 0.5, x1: trade.x1 + 0.5, y0: before || after, y1: after || before };
      });
      this.fill(level, lines.filter((line) => line.y0));
    }
  }

  fill(name, rows) {
    const source = this.bokeh.get_model_by_name(name);
    source.data = Object.fromEntries(source.columns().map((column) => [column, rows.map((row) => row[column])]));
  }
}

function listTrades(table, trades, choose) {
  const price = (value, trade) => value.toFixed(trade.digits);
  const columns = [
    ["#", "number"], ["Symbol", "symbol"], ["Side", "side"], ["Lots", "lots"], ["Net profit", "profit", money],
    ["Entry (UTC)", "entry_time", stamp], ["Entry price", "entry_price", price],
    ["Exit (UTC)", "exit_time", stamp], ["Exit price", "exit_price", price], ["Reason", "exit_reason"],
    ["MFE", "mfe", money], ["MAE", "mae", money], ["Costs", "costs", money],
  ];
  const sorted = [...trades];
  let first = 0, chosen;
  const rowOf = (trade) => {
    const row = Object.assign(document.createElement("tr"), { tabIndex: 0, className: trade === chosen ? "chosen" : "" });
    for (const [, name, format = String] of columns) row.insertCell().textContent = format(trade[name], trade);
    row.cells[4].className = trade.profit > 0 ? "gain" : trade.profit < 0 ? "loss" : "";
    row.onclick = () => {
      table.querySelector(".chosen")?.classList.remove("chosen");
      row.classList.add("chosen");
      choose((chosen = trade));
    };
    row.onkeydown = (event) => event.key === "Enter" && row.click();
    return row;
  };
  const turnTo = (row) => {
    first = row;
    const last = Math.min(first + PAGE_ROWS, sorted.length);
    table.tBodies[0].replaceChildren(...sorted.slice(first, last).map(rowOf));
    element("page").textContent = `${first + 1} to ${last} of ${sorted.length.toLocaleString("en-US")}`;
    element("previous").disabled = first === 0;
    element("next").disabled = last === sorted.length;
  };
  table.tHead.rows[0].append(...columns.map(([label]) => Object.assign(document.createElement("th"), { textContent: label })));
  makeSortable(table, (column, direction) => {
    const name = columns[column][1];
    sorted.sort((one, other) => compareValues(one[name], other[name], direction));
    turnTo(0);
  });
  element("previous").onclick = () => turnTo(first - PAGE_ROWS);
  element("next").onclick = () => turnTo(first + PAGE_ROWS);
  turnTo(0);
}

(async () => {
  const data = JSON.parse(element("chart-data").textContent);
  const [trades] = await Promise.all([unpackTrades(data), Bokeh.embed.embed_item(data.plot, "chart")]);
  const chart = new Chart(Bokeh.documents[0], data.symbols, trades);
  if (trades.length) {
    listTrades(element("trade-table"), trades, (trade) => {
      chart.open(trade.symbol, trade);
      element("chart").scrollIntoView({ block: "nearest" });
    });
  }
  await chart.open(trades[0]?.symbol ?? data.symbols[0].name);
})();
