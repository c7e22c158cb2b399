"use strict";
// Panes of layers above one axis of time, with a crosshair, zooming and panning by mouse, finger and keyboard.
// A layer has any of: bounds(view), svg(view, y), and a label with read(cursor) and a colour for the legend.

const SECOND = 1e6, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR, MONTH = 30 * DAY;
const TICK_STEPS = [[SECOND, 1, 5, 15], [MINUTE, 1, 5, 15, 30], [HOUR, 1, 3, 6, 12], [DAY, 1, 2, 7], [MONTH, 1, 3, 6, 12, 24, 60, 120]]
  .flatMap(([unit, ...counts]) => counts.map((count) => count * unit));
const PRINTED_WIDTH = 700, AXIS_HEIGHT = 22;

const element = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const stamp = (time, letters) => new Date(time / 1000).toISOString().slice(0, letters).replace("T", " ");
const decimals = (least, most = least, more = {}) =>
  new Intl.NumberFormat("en-US", { minimumFractionDigits: least, maximumFractionDigits: most, signDisplay: "negative", ...more }).format;
const money = decimals(2), signedMoney = decimals(2, 2, { signDisplay: "exceptZero" }), plain = decimals(0, 8);
const percent = decimals(2, 2, { style: "percent" });
const make = (tag, properties = {}, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const path = (kind, colour, outline) => (outline ? `<path class="${kind}" style="color: var(--${colour})" d="${outline}"/>` : "");
const point = (x, y) => `${x.toFixed(1)} ${clamp(y, -1e4, 1e4).toFixed(1)}`;

// A line through (xs, ys), of which only each pixel's first, lowest, highest and last points are drawn.
function lineLayer({ label, colour, xs, ys, format, steps, filled, mirrored, soft }) {
  const rows = (view) => [Math.max(rowAt(xs, view.start), 0), Math.min(rowAt(xs, view.end) + !steps, xs.length - 1)];
  const outline = (view, y) => {
    const [first, last] = rows(view);
    let line = "";
    for (let row = first; row <= last; ) {
      const x = clamp(view.x(xs[row]), -1e4, 1e4), edge = xs[row] + view.span / view.width, opening = ys[row];
      let low = Infinity, high = -Infinity;
      for (; row <= last && xs[row] < edge; row++) [low, high] = [Math.min(low, ys[row]), Math.max(high, ys[row])];
      if (Number.isNaN(low)) continue;
      const points = (low < high ? [opening, low, high, ys[row - 1]] : [low]).map((value) => point(x, y(value))).join("L");
      // Levels among prices are not joined, since the joins would pass for wicks.
      line += line ? `${steps ? `H${x.toFixed(1)}` : ""}${steps && soft ? "M" : "L"}${points}` : points;
    }
    if (!line) return "";
    if (steps) line += `H${view.width}`;
    return filled ? `M${point(view.x(xs[first]), y(0))}L${line}V${y(0)}` : `M${line}`;
  };
  return {
    label, colour, soft,
    bounds(view) {
      const [first, last] = rows(view);
      let low = filled ? 0 : Infinity, high = -low;
      for (let row = first; row <= last; row++) {
        if (ys[row] < low) low = ys[row];
        if (ys[row] > high) high = ys[row];
      }
      return [mirrored ? -high : low, high];
    },
    svg: (view, y) => mirrored
      ? path("dashed", colour, outline(view, y) + outline(view, (value) => y(-value)))
      : path(filled ? "area" : "line", colour, outline(view, y)),
    read(cursor) {
      const value = ys[rowAt(xs, cursor.until)];
      return Number.isFinite(value) ? (mirrored ? "±" : "") + format(value) : "n/a";
    },
  };
}

class TimeChart {
  // Subclasses give placeOf(time), timeAt(x) and cursorAt(x), and call `reset`.
  constructor(root, clock) {
    Object.assign(this, { root, clock, fingers: new Map() });
    root.onpointerdown = (event) => this.press(event);
    root.onpointermove = (event) => this.move(event);
    root.onpointerup = root.onpointercancel = (event) => this.release(event);
    root.onpointerleave = (event) => event.pointerType === "mouse" && this.point();
    root.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    root.onkeydown = (event) => this.key(event);
    new ResizeObserver(() => root.clientWidth !== this.width && this.drawSoon()).observe(root);
    addEventListener("beforeprint", () => this.draw((this.printing = true)));
    addEventListener("afterprint", () => this.draw((this.printing = false)));
  }

  // A pane has a name, a height, layers and the format of its axis.
  reset(panes, first, last, narrowest) {
    Object.assign(this, { panes, first, last, narrowest: Math.min(narrowest, last - first) });
    for (const pane of panes) {
      pane.keys = make("div", { className: "keys" });
      pane.picture = make("div", { className: "picture" });
      for (const layer of pane.layers.filter((layer) => layer.label)) pane.keys.append(this.keyOf(layer));
      pane.box = make("div", { className: `pane ${pane.name}` }, pane.keys, pane.picture);
    }
    this.axis = make("div", { className: "picture" });
    this.root.replaceChildren(...panes.map((pane) => pane.box), this.axis);
    this.show(first, last);
  }

  keyOf(layer) {
    layer.value = make("b");
    if (!layer.colour) return make("span", {}, layer.label, " ", layer.value);
    const key = make("button", { title: "Show or hide" }, make("i", { style: `color: var(--${layer.colour})` }), layer.label, " ", layer.value);
    key.setAttribute("aria-pressed", !layer.hidden);
    key.onclick = () => {
      key.setAttribute("aria-pressed", !(layer.hidden = !layer.hidden));
      this.drawSoon();
    };
    return key;
  }

  show(start, end) {
    Object.assign(this, { anchor: (start + end) / 2, share: 0.5, span: end - start });
    this.zoom(1);
  }

  // The anchor outlasts the ends of the period, so zooming out and in again returns to the same place.
  zoom(factor) {
    this.span = clamp(this.span * factor, this.narrowest, this.last - this.first);
    this.start = clamp(this.anchor - this.share * this.span, this.first, this.last - this.span);
    this.drawSoon();
  }

  pan(distance) {
    this.wheeledAt = undefined;
    this.show(this.start + distance, this.start + this.span + distance);
  }

  shareOf({ clientX }) {
    return clamp((clientX - this.root.getBoundingClientRect().left) / this.view.width, 0, 1);
  }

  zoomAt(event, factor) {
    if (!(Math.abs(event.clientX - this.wheeledAt) < 4)) {
      this.share = this.shareOf(event);
      this.anchor = this.start + this.share * this.span;
    }
    this.wheeledAt = event.clientX;
    this.zoom(factor);
  }

  // A plain wheel scrolls the page. Pinching a trackpad counts as Ctrl.
  wheel(event) {
    const pixels = event.deltaMode ? 30 : 1;
    if (event.ctrlKey || event.metaKey) this.zoomAt(event, Math.exp(clamp(event.deltaY * pixels, -40, 40) / 150));
    else if (Math.abs(event.deltaX) > 2 * Math.abs(event.deltaY)) this.pan((event.deltaX * pixels * this.span) / this.view.width);
    else return;
    event.preventDefault();
  }

  press(event) {
    const picture = event.target.closest(".picture");
    if (!picture || event.button) return;
    picture.setPointerCapture(event.pointerId);
    this.fingers.set(event.pointerId, event.clientX);
    [this.pressedAt, this.dragged] = [event.clientX, false];
    this.move(event);
  }

  move(event) {
    if (!this.view) return;
    const before = this.fingers.get(event.pointerId), other = [...this.fingers].find(([id]) => id !== event.pointerId)?.[1];
    if (before !== undefined && (this.dragged ||= Math.abs(event.clientX - this.pressedAt) > 4)) {
      this.fingers.set(event.pointerId, event.clientX);
      if (other === undefined) this.pan(((before - event.clientX) * this.span) / this.view.width);
      else this.zoomAt({ clientX: other }, (Math.abs(before - other) + 20) / (Math.abs(event.clientX - other) + 20));
    }
    const pane = this.panes.find(({ picture }) => picture.contains(event.target));
    this.point(this.start + this.shareOf(event) * this.span, pane, event.clientY - pane?.picture.getBoundingClientRect().top);
  }

  release(event) {
    if (this.fingers.delete(event.pointerId) && !this.dragged && event.type === "pointerup") this.onpick?.(this.cursor);
  }

  key(event) {
    const from = this.pointed ?? this.start + this.span / 2;
    const actions = {
      ArrowLeft: () => this.walk(this.next(from, -1)),
      ArrowRight: () => this.walk(this.next(from, 1)),
      Home: () => this.walk(this.first),
      End: () => this.walk(this.last),
      "+": () => this.zoom(1 / 2),
      "=": () => this.zoom(1 / 2),
      "-": () => this.zoom(2),
      Enter: () => this.onpick?.(this.cursor),
    };
    if (event.target !== this.root || event.ctrlKey || event.metaKey || event.altKey || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }

  next(x, direction) {
    return x + (direction * this.span) / 100;
  }

  walk(x) {
    this.anchor = this.pointed = clamp(x, this.first, this.last);
    this.share = clamp((this.anchor - this.start) / this.span, 0.05, 0.95);
    this.zoom(1);
  }

  drawSoon() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  prepare() {}

  tradedTime(view, elapsed) {
    return elapsed;
  }

  draw() {
    if (!this.panes) return;
    const { start, span } = this, whole = (this.width = this.printing ? PRINTED_WIDTH : this.root.clientWidth);
    const width = Math.max(whole - (whole < 500 ? 62 : 76), 100);
    const view = (this.view = { start, span, end: start + span, width, x: (x) => ((x - start) / span) * width });
    this.prepare(view);
    const ticks = this.timeTicks(view), uprights = ticks.map(([x]) => `M${Math.round(x) + 0.5} 0v999`).join("");
    const picture = (height, body) => `<svg viewBox="0 0 ${whole} ${height}" aria-hidden="true">${body}<g class="cross"></g></svg>`;
    for (const pane of this.panes) {
      const layers = pane.layers.filter((layer) => !layer.hidden), height = Math.round(pane.height * (whole < 500 ? 0.8 : 1));
      const [low, high] = boundsOf(layers, view), y = (value) => ((high - value) / (high - low)) * height;
      pane.valueAt = (pixel) => high - (pixel / height) * (high - low);
      pane.picture.hidden = !layers.some((layer) => layer.bounds);
      const levels = valueTicks(low, high, height, pane.least).filter((value) => y(value) > 6 && y(value) < height - 5);
      const grid = path("rule", "rule", levels.map((value) => `M0 ${Math.round(y(value)) + 0.5}H${width}`).join("") + uprights);
      const labels = levels.map((value) => `<text x="${width + 6}" y="${y(value) + 4}">${(pane.tick ?? pane.format)(value)}</text>`);
      const drawn = layers.map((layer) => layer.svg?.(view, y) ?? "").join("");
      pane.picture.innerHTML = picture(height, `<svg width="${width}" height="${height}">${grid}${drawn}</svg>${labels.join("")}`);
    }
    const labels = ticks.map(([x, text]) => `<text x="${x}" y="15" text-anchor="${x < 26 ? "start" : "middle"}">${text}</text>`);
    this.axis.innerHTML = picture(AXIS_HEIGHT, labels.join(""));
    this.point(this.pointed >= start && this.pointed <= view.end ? this.pointed : undefined);
    this.ondraw?.(view);
  }

  // Without an x there is no crosshair, and the legends read the right edge.
  point(x, over, pixel) {
    if (!this.view) return;
    const { view } = this, cursor = (this.cursor = this.cursorAt((this.pointed = x) ?? view.end));
    const across = view.x(cursor.x), shown = x !== undefined;
    const flag = (left, top, width, text) =>
      `<rect x="${left}" y="${top}" width="${width}" height="18" rx="3"/><text x="${left + width / 2}" y="${top + 13}">${text}</text>`;
    Object.assign(cursor, { over, pixel, shown });
    for (const pane of this.panes) {
      for (const layer of pane.layers) if (layer.value) layer.value.textContent = layer.read?.(cursor) ?? "";
      const level = pane === over ? `<path d="M0 ${pixel}H${view.width}"/>${flag(view.width, pixel - 9, this.width - view.width, pane.format(pane.valueAt(pixel)))}` : "";
      pane.picture.querySelector(".cross").innerHTML = shown ? `<path d="M${across} 0v999"/>${level}` : "";
    }
    const time = stamp(cursor.time, this.clock), width = 7 * time.length + 8;
    this.axis.querySelector(".cross").innerHTML = shown ? flag(clamp(across - width / 2, 0, this.width - width), 2, width, time) : "";
  }

  timeTicks(view) {
    const [first, last] = [this.timeAt(view.start), this.timeAt(view.end)], ticks = [];
    const least = Math.max(this.tradedTime(view, last - first) / (view.width / 72), this.clock === 10 ? DAY : 0);
    const step = TICK_STEPS.find((step) => step >= least) ?? TICK_STEPS.at(-1), months = step / MONTH;
    const date = new Date(first / 1000), month = Math.floor((12 * date.getUTCFullYear() + date.getUTCMonth()) / months) * months;
    // Weeks are counted from a Monday.
    const timeOf = (count) => months >= 1
      ? 1000 * Date.UTC(1900, month + count * months - 12 * 1900)
      : (Math.floor((first - 4 * DAY) / step) + count) * step + 4 * DAY;
    for (let count = 0; timeOf(count) <= last; count++) {
      const time = timeOf(count), x = view.x(this.placeOf(time));
      if (time < first) continue;
      // Times inside a weekend share one place, which goes to the last of them.
      if (x - ticks.at(-1)?.[0] < 1) ticks.pop();
      if (!(x - ticks.at(-1)?.[0] < 56)) ticks.push([x, tickText(time, step, this.timeAt(this.placeOf(time)))]);
    }
    return ticks;
  }
}

// A tick inside a night or a weekend stands at the `next` bar, and gives that bar's date.
function tickText(time, step, next) {
  const skipped = step < MONTH && next - time > Math.max(step / 3, HOUR);
  const [, day, month, year] = new Date((skipped ? next : time) / 1000).toUTCString().split(" ");
  if (step >= MONTH) return month === "Jan" ? year : `${month} ${year}`;
  return time % DAY && !skipped ? stamp(time, step < MINUTE ? 19 : 16).slice(11) : `${Number(day)} ${month}`;
}

// A soft layer may stretch its pane by half of the others' range on either side, and no further.
function boundsOf(layers, view) {
  const join = (some) => {
    const ends = some.flatMap((layer) => layer.bounds?.(view) ?? []).filter(Number.isFinite);
    return ends.length ? [Math.min(...ends), Math.max(...ends)] : undefined;
  };
  let [low, high] = join(layers.filter((layer) => !layer.soft)) ?? [0, 0];
  const [least, most] = join(layers.filter((layer) => layer.soft)) ?? [low, high], reach = (high - low) / 2;
  [low, high] = [clamp(least, low - reach, low), clamp(most, high, high + reach)];
  const room = 0.07 * (high - low) || Math.abs(high) / 1000 || 0.01;
  return [low - room, high + room];
}

function valueTicks(low, high, height, least = 0) {
  const rough = Math.max(((high - low) * Math.min(36, height / 3)) / height, least), power = 10 ** Math.floor(Math.log10(rough) + 1e-9);
  const step = power * [1, 2, 5, 10].find((size) => size * power >= rough * 0.999), first = Math.ceil(low / step);
  return Array.from({ length: Math.max(Math.floor(high / step) - first + 1, 0) }, (_, count) => (first + count) * step);
}

// A chart whose x is the time itself.
class CalendarChart extends TimeChart {
  placeOf = (time) => time;
  timeAt = (x) => x;

  constructor(root, clock, times, panes) {
    super(root, clock);
    this.times = times;
    this.reset(panes, times[0], Math.max(times.at(-1), times[0] + MINUTE), 10 * (times[1] - times[0] || MINUTE));
  }

  cursorAt(x) {
    const time = this.times[Math.max(rowAt(this.times, x), 0)];
    return { x, until: time, time };
  }
}

// `placeOf` gives the x of a time.
function equityPanes({ equity, deposit, currency, marks }, placeOf, heights) {
  const xs = equity.time.map(placeOf), line = { xs, steps: true, format: money };
  const start = { svg: (view, y) => path("dashed", "soft", `M0 ${y(deposit)}H${view.width}`) };
  const events = {
    svg: (view) => marks.map(([time, text], number) => {
      const x = view.x(placeOf(time)), crowded = number && x - view.x(placeOf(marks[number - 1][0])) < 90;
      const name = crowded ? "" : `<text x="${x + 4}" y="12">${text}</text>`;
      return path("dashed", text.startsWith("Fold") ? "grey" : "loss", `M${x} 0v999`) + name;
    }).join(""),
  };
  const curves = [
    lineLayer({ ...line, label: "Balance", colour: "grey", ys: equity.balance }),
    lineLayer({ ...line, label: `Equity, ${currency}`, colour: "blue", ys: equity.equity }),
  ];
  const drawdown = lineLayer({ ...line, label: "Drawdown", colour: "loss", ys: equity.drawdown, format: percent, filled: true });
  return [
    { name: "equity", height: heights[0], layers: [start, events, ...curves], format: money, tick: axisMoney, least: 0.01 },
    { name: "drawdown", height: heights[1], layers: [drawdown], format: percent, tick: decimals(0, 2, { style: "percent" }), least: 1e-4 },
  ];
}

const axisMoney = (value) => (Math.abs(value) < 1e6 ? plain : axisNumber)(value);

function axisNumber(value) {
  return decimals(0, 20, { maximumSignificantDigits: 6, notation: Math.abs(value) < 1e6 ? "standard" : "compact" })(value);
}
