// Returns and drawdowns over time, with the values of a day under the pointer or the arrow keys.
const DAY = 86400000, MOST_VALUES = 12, MOST_NAMES = 30;
const dateOf = (day) => new Date(day * DAY).toISOString().slice(0, 10);
const percent = (value, digits = 2) => `${(100 * value).toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" })}%`;

function add(parent, tag, attributes = {}, ...content) {
  const inPicture = tag === "svg" || parent instanceof SVGElement;
  const child = inPicture ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.append(...content);
  return parent.appendChild(child);
}

function addName(parent, colour, name) {
  add(parent, "span", { class: "swatch", style: `--own: ${colour}` });
  parent.append(name);
}

function drawdownsOf(gains) {
  let peak = 1;
  return gains.map((gain) => (gain === null ? null : Math.max((1 + gain) / (peak = Math.max(peak, 1 + gain)) - 1, -1)));
}

// Round values that enclose zero and all of `values`.
function roundTicks(values, count) {
  let [low, high] = values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [0, 0]);
  if (low === high) low = -0.01;
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough * 0.999);
  const first = Math.floor(low / step), length = Math.ceil(high / step) - first + 1;
  return { ticks: Array.from({ length }, (_, at) => (first + at) * step), digits: Math.max(0, Math.ceil(-Math.log10(100 * step) - 1e-9)) };
}

// The starts of years, months or days: whichever gives no more than `most`.
function dateTicks(first, last, most) {
  const days = Array.from({ length: last - first + 1 }, (_, at) => first + at);
  if (days.length < 70) return days.filter((_, at) => at % Math.ceil(days.length / most) === 0).map((day) => [day, dateOf(day)]);
  const months = days.filter((day) => dateOf(day).endsWith("-01"));
  const step = [1, 2, 3, 6, 12, 24, 60, 120].find((step) => months.length / step <= most) ?? 600;
  const isRound = (date) => (12 * date.getUTCFullYear() + date.getUTCMonth()) % step === 0;
  return months.filter((day) => isRound(new Date(day * DAY))).map((day) => [day, dateOf(day).slice(0, step < 12 ? 7 : 4)]);
}

class Curves {
  constructor(parent, { days, curves }) {
    this.days = days;
    // A balance hides open losses, so its drawdown would be a small part of the real one.
    this.curves = curves.map((curve) => ({ ...curve, drawdowns: curve.isBalance ? [] : drawdownsOf(curve.gains) }));
    this.figure = add(parent, "figure", { class: "curves" });
    this.names = add(this.figure, "div", { class: "names" });
    const label = "Return and drawdown over time. The arrow keys show each day's values.";
    this.canvas = add(this.figure, "div", { class: "canvas", tabindex: 0, role: "group", "aria-label": label });
    this.picture = add(this.canvas, "svg", { "aria-hidden": true });
    this.values = add(this.canvas, "div", { class: "values", hidden: "", "aria-live": "polite" });
    this.canvas.onpointermove = this.canvas.onpointerdown = (event) => this.point(event);
    this.canvas.onpointerleave = (event) => event.pointerType === "touch" || this.hideValues();
    this.canvas.onblur = () => this.hideValues();
    this.canvas.onkeydown = (event) => this.step(event);
  }

  // `charted` maps a row to its name and colour.
  draw(charted, width) {
    const narrow = width < 600, [first, last] = [this.days[0], this.days.at(-1)];
    const [split, bottom] = narrow ? [210, 320] : [260, 400];
    this.shown = this.curves.filter((curve) => charted.has(curve.row)).map((curve) => ({ ...curve, colour: charted.get(curve.row).colour }));
    this.figure.hidden = !this.shown.length;
    this.picture.replaceChildren();
    this.picture.setAttribute("viewBox", `0 0 ${width} ${bottom + 24}`);
    const gains = roundTicks(this.shown.flatMap((curve) => curve.gains), 6);
    const falls = roundTicks(this.shown.flatMap((curve) => [...curve.drawdowns, -curve.printedDrawdown]), 3);
    const left = 10 + 7.5 * Math.max(...[gains, falls].flatMap(({ ticks, digits }) => ticks.map((tick) => percent(tick, digits).length)));
    this.x = (day) => left + ((day - first) / (last - first)) * (width - left - 8);
    this.y = this.pane("Return on deposit", gains, 30, split);
    const fallY = this.pane("Drawdown", falls, split + 40, bottom);
    for (const [day, text] of dateTicks(first, last, Math.floor((width - left) / 90))) {
      add(this.picture, "line", { x1: this.x(day), x2: this.x(day), y1: bottom, y2: bottom + 5, class: "zero" });
      add(this.picture, "text", { x: Math.min(this.x(day), width - 3.6 * text.length), y: bottom + 19, "text-anchor": "middle" }, text);
    }
    for (const curve of this.shown.toReversed()) this.plot(curve, fallY);
    this.cursor = add(this.picture, "line", { y1: 30, y2: bottom, class: "cursor" });
    this.name(charted);
    this.hideValues();
  }

  pane(title, { ticks, digits }, top, bottom) {
    const y = (value) => bottom - ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (bottom - top);
    const [x1, x2] = [this.x(this.days[0]), this.x(this.days.at(-1))];
    add(this.picture, "text", { x: x1, y: top - 9, class: "title" }, title);
    for (const tick of ticks) {
      add(this.picture, "line", { x1, x2, y1: y(tick), y2: y(tick), class: tick ? "" : "zero" });
      add(this.picture, "text", { x: x1 - 6, y: y(tick) + 4, "text-anchor": "end" }, percent(tick, digits));
    }
    return y;
  }

  plot(curve, fallY) {
    const group = add(this.picture, "g", { "data-row": curve.row, style: `--own: ${curve.colour}`, class: curve.dashed ? "dashed" : "" });
    for (const [values, y] of [[curve.gains, this.y], [curve.drawdowns, fallY]]) {
      const points = values.flatMap((value, at) => (value === null ? [] : `${this.x(this.days[at]).toFixed(1)} ${y(value).toFixed(1)}`));
      if (points.length) add(group, "path", { d: `M${points.join("L")}` });
    }
    if (curve.printedDrawdown === null) return;
    const [x, y] = [this.x(this.days[0]), fallY(-curve.printedDrawdown)];
    add(group, "path", { d: `M${x} ${y}H${this.x(this.days.at(-1))}`, class: "printed" });
    if (this.shown.filter((one) => one.isBalance).length > 1) return;
    add(group, "text", { x: x + 4, y: y < fallY(0) + 20 ? y + 15 : y - 6 }, `MetaTrader's printed maximum: ${percent(curve.printedDrawdown)}`);
  }

  name(charted) {
    const rows = new Map(this.shown.map((curve) => [curve.row, curve]));
    this.names.replaceChildren();
    for (const [row, curve] of rows.size > MOST_NAMES ? [] : rows) {
      const entry = add(this.names, "span", { "data-run": row });
      addName(entry, curve.colour, charted.get(row).name + (curve.isBalance ? ", balance only" : ""));
    }
  }

  pickOut(row) {
    const isHere = this.shown.some((curve) => curve.row === row);
    for (const group of this.picture.querySelectorAll("g")) group.classList.toggle("faded", isHere && Number(group.dataset.row) !== row);
  }

  point({ clientX, clientY }) {
    const box = this.canvas.getBoundingClientRect();
    const distances = this.days.map((day) => Math.abs(this.x(day) - (clientX - box.left)));
    this.showValues(distances.indexOf(Math.min(...distances)), clientY - box.top);
  }

  step(event) {
    const last = this.days.length - 1, at = this.at ?? last + 1, far = event.shiftKey ? 20 : 1;
    const next = { ArrowLeft: at - far, ArrowRight: at + far, Home: 0, End: last }[event.key];
    if (event.key === "Escape") this.hideValues();
    if (next === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.showValues(Math.min(Math.max(next, 0), last), 0);
  }

  // Of the curves nearest to `height`.
  showValues(at, height) {
    const distance = (curve) => Math.abs(this.y(curve.gains[at]) - height), x = this.x(this.days[at]);
    const near = this.shown.filter((curve) => curve.gains[at] !== null).sort((one, other) => distance(one) - distance(other));
    this.values.replaceChildren();
    const table = add(this.values, "table"), heading = add(table, "tr");
    for (const text of [dateOf(this.days[at]), "Return", "Drawdown"]) add(heading, "th", {}, text);
    for (const curve of near.slice(0, MOST_VALUES).sort((one, other) => other.gains[at] - one.gains[at])) {
      const line = add(table, "tr", { class: curve === near[0] ? "nearest" : "" });
      addName(add(line, "td"), curve.colour, curve.name);
      add(line, "td", {}, percent(curve.gains[at]));
      add(line, "td", {}, curve.isBalance ? "n/a" : percent(-curve.drawdowns[at]));
    }
    this.at = at;
    this.values.hidden = false;
    this.values.style.left = 0;
    const [own, room] = [this.values.offsetWidth, this.canvas.clientWidth];
    this.values.style.left = `${Math.max(0, x + 14 + own < room ? x + 14 : x - 14 - own)}px`;
    Object.assign(this.cursor.style, { display: "", translate: `${x}px` });
  }

  hideValues() {
    this.at = undefined;
    this.values.hidden = true;
    this.cursor.style.display = "none";
  }
}
