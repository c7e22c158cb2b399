"use strict";
// One symbol's candles, with all that explains its trades. Its x is a bar's number, so weekends leave no gaps.

const MOST_MARKED = 300, PIXELS_A_CANDLE = 4, OPEN_PANES = 3, COLOURS = 6;
const FRAMES = { S1: SECOND, S10: 10 * SECOND, M1: MINUTE, M5: 5 * MINUTE, M15: 15 * MINUTE, H1: HOUR, H4: 4 * HOUR, D1: DAY, W1: 7 * DAY, W4: 28 * DAY, W13: 91 * DAY };
const SUNDAY = 3 * DAY; // the first of 1970, from which weeks are counted

class CandleChart extends TimeChart {
  constructor(root, data, trades) {
    super(root, data.clock);
    Object.assign(this, { data, trades });
  }

  placeOf = (time) => Math.min(rowAt(this.bars.time, time - 1) + 1, this.bars.rows - 1);
  timeAt = (x) => this.bars.time[clamp(Math.round(x), 0, this.bars.rows - 1)];
  barOf = (time) => rowAt(this.bars.time, time);

  // Shows one trade, or else the symbol's first few.
  async open(name, chosen) {
    const symbol = (this.wanted = this.data.symbols.find((one) => one.name === name));
    const [bars, lines] = await (symbol.unpacked ??= Promise.all([
      unpackBars(symbol),
      Promise.all(symbol.lines.map(async (line) => ({ ...line, ...(await unpack(line.table)) }))),
    ]));
    if (symbol !== this.wanted) return;
    if (symbol !== this.symbol) {
      Object.assign(this, { symbol, bars, lines, price: (value) => value.toFixed(symbol.digits) });
      this.reset(this.makePanes(), -0.5, bars.rows - 0.5, 10);
    }
    this.chosen = chosen;
    const shown = chosen ? [chosen] : this.trades.between(name, -Infinity, Infinity).slice(0, 6).map(this.trades.at);
    if (!shown.length) return this.show(this.first, this.last);
    const first = Math.min(...shown.map((trade) => this.barOf(trade.entry_time))), last = this.barOf(shown.at(-1).exit_time);
    const margin = Math.max((this.root.clientWidth < 500 ? 12 : 30) * (bars.rows / bars.decisions.length), (last - first) / 4);
    this.show(first - margin, last + margin);
  }

  makePanes() {
    const { symbol } = this, panes = new Map();
    const prices = { name: "price", height: 340, format: this.price, least: symbol.point, layers: [candleLayer(this), askLayer(this)] };
    this.lines.forEach((line, number) => {
      // Its times are those at which the bars closed.
      const xs = line.time.map((time) => this.barOf(time - 1)), label = line.name, colour = `series-${(number + 1) % COLOURS}`;
      if (line.pane === "text") return prices.layers.push(textLayer(line, xs, colour));
      const onPrices = line.pane === "price";
      line.format = onPrices ? decimals(symbol.digits, line.digits, { useGrouping: false }) : decimals(0, line.digits);
      const layer = lineLayer({ ...line, label, colour, xs, ys: line.value, soft: onPrices });
      if (onPrices) return prices.layers.push(layer);
      const name = line.pane ?? number;
      if (!panes.has(name)) panes.set(name, { name: "indicator", height: 84, format: axisNumber, layers: [] });
      layer.hidden = !line.pane && panes.size > OPEN_PANES;
      panes.get(name).layers.push(layer);
    });
    prices.layers.push(pendingLayer(this), ...stopLayers(this), tradeLayer(this));
    return [prices, ...panes.values(), ...equityPanes(this.data, this.barOf, [90, 54])];
  }

  prepare(view) {
    const { bars, symbol, trades } = this, [first, last] = [view.start, view.end].map((x) => clamp(Math.round(x), 0, bars.rows - 1));
    [view.frame, view.candles] = this.candles(first, last, view.width / PIXELS_A_CANDLE);
    [view.from, view.until] = [bars.time[first], (bars.time[last + 1] ?? Infinity) - 1];
    const rows = trades.between(symbol.name, view.from, view.until);
    const marked = rows.length <= MOST_MARKED ? rows : rows.filter((row) => row === this.chosen?.row);
    view.trades = marked.map(trades.at).map((trade) => ({ ...trade, x0: this.barOf(trade.entry_time), x1: this.barOf(trade.exit_time) }));
    view.text = `${view.frame} ${view.frame === "Tick" ? "prices" : "candles"}, ${stamp(view.from, this.clock)} to ${stamp(bars.time[last], this.clock)}`;
    view.text += ` · ${plain(rows.length)} trade${rows.length === 1 ? "" : "s"}${rows.length > MOST_MARKED ? ": zoom in to see them" : ""}`;
  }

  // The strategy's own bars if they suit the zoom, else the finest timeframe that gives no more than `most`.
  candles(first, last, most) {
    const { bars, symbol } = this, { decisions, time } = bars;
    const group = (startOf, endOf, limit = most) => {
      const candles = [];
      for (let row = first; row <= last; row = candles.at(-1).end + 1) {
        if (candles.push({ start: startOf(row), end: endOf(row) }) > limit) return undefined;
      }
      return candles;
    };
    const own = group((row) => decisions[rowAt(decisions, row)], (row) => (decisions[rowAt(decisions, row) + 1] ?? bars.rows) - 1);
    const finest = group((row) => row, (row) => row, symbol.length ? most : 4 * most);
    const choices = [[this.data.timeframe, symbol.merged === 1 && own?.length > 20 && own], [symbol.timeframe, finest]];
    for (const [name, length] of Object.entries(FRAMES).filter(([, length]) => length > symbol.length)) {
      if (choices.some(([, candles]) => candles)) break;
      const opening = (row) => Math.floor((time[row] - SUNDAY) / length) * length + SUNDAY;
      const ends = [(row) => this.placeOf(opening(row)), (row) => this.barOf(opening(row) + length - 1)];
      choices.push([name, group(...ends, length === FRAMES.W13 ? Infinity : most)]);
    }
    const [name, candles] = choices.find(([, candles]) => candles) ?? [symbol.timeframe, group((row) => row, (row) => row, Infinity)];
    return [name, candles.map((rows) => candleOf(bars, rows, symbol.point))];
  }

  tradedTime(view, elapsed) {
    return Math.min(elapsed, 1.2 * view.span * this.symbol.length || Infinity);
  }

  cursorAt(x) {
    const { candles } = this.view, candle = candles.find(({ end }) => end + 0.5 >= x) ?? candles.at(-1);
    return { x: candle.x, until: candle.end, time: this.bars.time[candle.start], candle };
  }

  next(x, direction) {
    const { start, end } = this.cursorAt(x).candle;
    return direction > 0 ? end + 1 : start - 1;
  }

  // Of the trades that open or close in the cursor's candle, the one nearest to the pointer.
  tradeAt({ candle, over, pixel }) {
    const reach = (6 * this.span) / this.view.width, price = over?.name === "price" ? over.valueAt(pixel) : candle.close;
    const distance = (x, level) => (x >= candle.start - reach && x <= candle.end + reach ? Math.abs(level - price) : Infinity);
    const near = this.view.trades.map((trade) => [Math.min(distance(trade.x0, trade.entry_price), distance(trade.x1, trade.exit_price)), trade]);
    return near.filter(([apart]) => apart < Infinity).sort(([one], [other]) => one - other)[0]?.[1];
  }

  // What each of a strategy's lines read at the last close before a time.
  valuesBefore(time, strategy) {
    return this.lines.filter(({ member }) => !member || member === strategy).flatMap((line) => {
      const row = rowAt(line.time, time);
      if (row < 0 || Number.isNaN(line.value[row])) return [];
      return [`${line.name} ${line.pane === "text" ? wordOf(line, "value", row) : line.format(line.value[row])}`];
    });
  }
}

function candleOf(bars, { start, end }, unit) {
  let high = -Infinity, low = Infinity;
  for (let row = start; row <= end; row++) [high, low] = [Math.max(high, bars.high[row]), Math.min(low, bars.low[row])];
  const close = bars.close[end], spread = bars.spread[end];
  return { start, end, x: (start + end) / 2, open: bars.open[start], high, low, close, spread, ask: close + spread * unit };
}

const stepsOf = (view, y, name) =>
  view.candles.map((candle, at) => `${at ? "V" : `M${view.x(candle.start - 0.5)} `}${y(candle[name]).toFixed(1)}H${view.x(candle.end + 0.5).toFixed(1)}`).join("");

function candleLayer({ symbol, price }) {
  const outline = (view, y, { start, end, x, open, high, low, close }) => {
    const middle = Math.round(view.x(x)) + 0.5, half = Math.round(clamp((0.32 * (end - start + 1) * view.width) / view.span - 0.5, 0.5, 14));
    const [top, bottom] = [Math.max(open, close), Math.min(open, close)].map((value) => Math.round(y(value)) + 0.5);
    return `M${point(middle, y(high))}V${top}M${point(middle, y(low))}V${bottom}M${middle - half} ${top}h${2 * half}V${bottom}h${-2 * half}z`;
  };
  const some = (view, y, rising) => view.candles.filter(({ open, close }) => close >= open === rising).map((candle) => outline(view, y, candle)).join("");
  return {
    label: symbol.name,
    bounds: ({ candles }) => [Math.min(...candles.map(({ low }) => low)), Math.max(...candles.map(({ high }) => high))],
    svg: (view, y) => view.frame === "Tick"
      ? path("line", "ink", stepsOf(view, y, "close"))
      : path("rising", "candle", some(view, y, true)) + path("falling", "candle", some(view, y, false)),
    read: ({ candle }) => !symbol.length && candle.start === candle.end
      ? `Bid ${price(candle.close)}`
      : ["open", "high", "low", "close"].map((name) => `${name[0].toUpperCase()}\xa0${price(candle[name])}`).join(" "),
  };
}

function askLayer({ price }) {
  return {
    label: "Ask",
    colour: "grey",
    soft: true,
    bounds: ({ candles }) => candles.map(({ ask }) => ask),
    svg: (view, y) => path("ask", "grey", stepsOf(view, y, "ask")),
    read: ({ candle }) => `${price(candle.ask)} (spread ${plain(candle.spread)})`,
  };
}

function textLayer(line, xs, colour) {
  const rowIn = ({ start, end }) => (xs[rowAt(xs, end)] >= start ? rowAt(xs, end) : -1);
  const changes = (candle) => rowIn(candle) >= 0 && (line.value[rowIn(candle)] !== line.value[rowAt(xs, candle.start - 1)] || line.rows < xs.at(-1) / 20);
  return {
    label: line.name,
    colour,
    svg: (view) => path("dots", colour, view.candles.filter(changes).map(({ x }) => `M${point(view.x(x), 6)}h0`).join("")),
    read: ({ until }) => wordOf(line, "value", rowAt(xs, until)),
  };
}

function pendingLayer(chart) {
  const { pending } = chart.data, symbol = pending.words.symbol.indexOf(chart.symbol.name), rows = [];
  for (let row = 0; row < pending.rows; row++) if (pending.symbol[row] === symbol) rows.push(row);
  if (!rows.length) return {};
  const between = (from, until) => rows.filter((row) => pending.time[row] <= until && pending.until[row] >= from);
  let shown = [];
  return {
    label: "Pending orders",
    colour: "warn",
    soft: true,
    bounds(view) {
      shown = between(view.from, view.until);
      if (shown.length > 5 * MOST_MARKED) shown = [];
      return shown.map((row) => pending.price[row]);
    },
    svg(view, y) {
      const [from, until] = [[pending.time, -0.5], [pending.until, 0.5]].map(([times, edge]) => (row) => view.x(chart.barOf(times[row]) + edge));
      return path("pending", "warn", shown.map((row) => `M${point(from(row), y(pending.price[row]))}H${until(row)}`).join(""));
    },
    read({ candle }) {
      const standing = between(chart.bars.time[candle.start], chart.bars.time[candle.end]);
      const texts = standing.slice(-2).map((row) => `${wordOf(pending, "kind", row)} ${chart.price(pending.price[row])}`);
      return texts.join(", ") + (standing.length > 2 ? ` and ${standing.length - 2} more` : "");
    },
  };
}

function stopLayers(chart) {
  const levels = [["sl", "Stop-loss", "loss"], ["tp", "Take-profit", "gain"]];
  return levels.filter(([name]) => chart.trades.stops?.[name].some(Number.isFinite)).map(([name, label, colour]) => {
    const outline = (view, y, trade) => {
      const steps = chart.trades.stopsOf(trade);
      return steps.map((step, at) => {
        if (Number.isNaN(step[name])) return "";
        const from = view.x(chart.barOf(step.time) - 0.5), until = view.x(steps[at + 1] ? chart.barOf(steps[at + 1].time) - 0.5 : trade.x1 + 0.5);
        return `${steps[at - 1]?.[name] > 0 ? "L" : "M"}${point(from, y(step[name]))}H${until.toFixed(1)}`;
      }).join("");
    };
    return {
      label, colour,
      bounds: ({ trades }) => trades.filter(({ row }) => row === chart.chosen?.row).flatMap((trade) => chart.trades.stopsOf(trade).slice(0, 1).map((step) => step[name])),
      svg: (view, y) => path(`stop ${name}`, colour, view.trades.map((trade) => outline(view, y, trade)).join("")),
      read({ candle }) {
        const held = chart.view.trades.filter(({ x0, x1 }) => x0 <= candle.end && x1 >= candle.start);
        const trade = held.find(({ row }) => row === chart.chosen?.row) ?? held.at(-1);
        const level = trade && chart.trades.stopsOf(trade).findLast((step) => chart.barOf(step.time) <= candle.end)?.[name];
        return level ? chart.price(level) : "";
      },
    };
  });
}

function tradeLayer(chart) {
  const mark = (view, y, trade) => {
    const from = point(view.x(trade.x0), y(trade.entry_price)), to = point(view.x(trade.x1), y(trade.exit_price));
    const tip = trade.side === "long" ? 1 : -1, colour = trade.profit > 0 ? "gain" : "loss";
    const parts = [path("held", colour, `M${from}L${to}`), path("exit", colour, `M${to}m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0`), path("entry", colour, `M${from}l7 ${12 * tip}h-14z`)];
    return `<g class="trade${trade.row === chart.chosen?.row ? " chosen" : ""}">${parts.join("")}</g>`;
  };
  return {
    label: " ",
    bounds: (view) => view.trades.flatMap((trade) => [trade.x0 >= view.start ? trade.entry_price : NaN, trade.x1 <= view.end ? trade.exit_price : NaN]),
    svg: (view, y) => view.trades.map((trade) => mark(view, y, trade)).join(""),
    read(cursor) {
      const trade = cursor.shown && chart.tradeAt(cursor);
      return trade ? `#${trade.row + 1} ${trade.side} ${signedMoney(trade.profit)}` : "";
    },
  };
}
