"use strict";
// The trades: their filters, their table, and the account of the one that is chosen.

const PAGE_ROWS = 15, PRINTED_ROWS = 2000, LISTED_MOVES = 200;
const FILTERS = { symbol: "All symbols", side: "Long and short", strategy: "All strategies", tag: "All tags", exit_reason: "All exit reasons" };
const capital = (text) => text[0].toUpperCase() + text.slice(1);

class Trades {
  constructor(table, stops) {
    table.entry_time = table.exit_time.map((time, row) => time - table.held[row]);
    table.entry_price = table.exit_price.map((price, row) => price - table.move[row]);
    table.row = table.ticket.map((_, row) => row);
    for (const name of stops ? ["sl", "tp"] : []) {
      table[name] = table.ticket.map((ticket, row) => {
        const first = rowAt(stops.ticket, ticket - 1) + 1;
        return stops.ticket[first] === ticket && stops.time[first] <= table.exit_time[row] ? stops[name][first] : NaN;
      });
    }
    Object.assign(this, { table, stops, rows: Uint32Array.from(table.row) });
  }

  at = (row) => {
    const columns = Object.entries(this.table).filter(([, column]) => column instanceof Float64Array);
    return Object.fromEntries(columns.map(([name, column]) => [name, this.table.words[name]?.[column[row]] ?? column[row]]));
  };

  // `wanted` has the code of a word for some of the columns.
  filter(wanted) {
    const { table } = this;
    this.rows = Object.entries(wanted).reduce((rows, [name, code]) => rows.filter((row) => table[name][row] === code), Uint32Array.from(table.row));
  }

  between(symbol, from, until) {
    const { table } = this, code = table.words.symbol.indexOf(symbol), rows = [];
    for (const row of this.rows) if (table.symbol[row] === code && table.exit_time[row] >= from && table.entry_time[row] <= until) rows.push(row);
    return rows;
  }

  stopsOf({ ticket, exit_time }) {
    const { stops } = this, steps = [];
    for (let row = stops ? rowAt(stops.ticket, ticket - 1) + 1 : 0; stops?.ticket[row] === ticket && stops.time[row] <= exit_time; row++) {
      steps.push({ time: stops.time[row], sl: stops.sl[row], tp: stops.tp[row] });
    }
    return steps;
  }
}

class TradeList {
  constructor(data, trades, chart) {
    Object.assign(this, { data, trades, chart, wanted: {}, body: element("trade-table")?.tBodies[0] });
    this.digits = new Map(data.symbols.map(({ name, digits }) => [name, digits]));
    this.addFilters();
    chart.onpick = (cursor) => chart.tradeAt(cursor) && this.choose(chart.tradeAt(cursor).row, false);
    if (this.body) this.addTable();
  }

  wordFor(name, word) {
    return name === "exit_reason" ? this.data.reasons[word] : name === "side" ? capital(word) : word || "No tag";
  }

  addFilters() {
    const { table } = this.trades;
    for (const [name, all] of Object.entries(FILTERS)) {
      const words = name === "symbol" ? [...this.digits.keys()] : (table.words[name] ?? []);
      if (words.length < 2) continue;
      const select = make("select", { id: name }, new Option(all, ""), ...words.map((word) => new Option(this.wordFor(name, word), word)));
      select.setAttribute("aria-label", capital(name.replace("_", " ")));
      select.onchange = () => {
        if (select.selectedIndex) this.wanted[name] = table.words[name].indexOf(select.value);
        else delete this.wanted[name];
        this.refilter();
      };
      element("filters").append(select);
    }
  }

  // The chart keeps its place, unless it has to show another symbol.
  refilter() {
    const { trades, chart } = this;
    trades.filter(this.wanted);
    const stays = trades.between(chart.symbol.name, -Infinity, Infinity).length || !trades.rows.length;
    const symbol = element("symbol")?.value || (stays ? chart.symbol.name : trades.at(trades.rows[0]).symbol);
    if (symbol !== chart.symbol.name || !trades.rows.includes(this.chosen)) {
      this.chosen = chart.chosen = undefined;
      element("why").replaceChildren();
    }
    if (symbol !== chart.symbol.name) chart.open(symbol);
    else chart.drawSoon();
    if (this.body) this.sort();
  }

  addTable() {
    const { table } = this.trades, time = (value) => stamp(value, this.data.clock);
    const price = (value, trade) => (Number.isNaN(value) ? "" : value.toFixed(this.digits.get(trade.symbol)));
    const tellsApart = (name) => table.words[name]?.length > 1 || (name === "tag" && table.words.tag?.[0]);
    const shown = { symbol: this.digits.size > 1, strategy: tellsApart("strategy"), tag: tellsApart("tag") };
    for (const name of ["sl", "tp"]) shown[name] = table[name]?.some(Number.isFinite);
    this.columns = [
      ["#", "row", (row) => row + 1], ["Symbol", "symbol"], ["Strategy", "strategy"], ["Tag", "tag"], ["Side", "side", capital],
      [this.data.size, "lots", plain], ["Net profit", "profit", signedMoney],
      ["Entry (UTC)", "entry_time", time], ["Entry price", "entry_price", price], ["Stop-loss", "sl", price], ["Take-profit", "tp", price],
      ["Exit (UTC)", "exit_time", time], ["Exit price", "exit_price", price], ["Exit reason", "exit_reason", (word) => this.data.reasons[word]],
      ["MFE", "mfe", money], ["MAE", "mae", money], ["Costs", "costs", money],
    ].filter(([, name]) => !(name in shown) || shown[name]);
    const headings = this.columns.map(([label, name]) => make("th", { className: `${name} wraps ${table.words[name] ? "text" : ""}` }, label));
    element("trade-table").tHead.rows[0].append(...headings);
    makeSortable(element("trade-table"), (column, direction) => this.sort((this.order = [this.columns[column][1], direction])));
    element("previous").onclick = () => this.turnTo(this.first - PAGE_ROWS);
    element("next").onclick = () => this.turnTo(this.first + PAGE_ROWS);
    addEventListener("beforeprint", () => this.list(0, PRINTED_ROWS));
    addEventListener("afterprint", () => this.turnTo(this.first));
    this.sort();
  }

  // Words have codes in alphabetical order, and what is missing comes last.
  sort() {
    const { table, rows } = this.trades, [name, direction] = this.order ?? [], values = table[name];
    const key = (row) => (Number.isNaN(values[row]) ? Infinity : direction * values[row]);
    this.sorted = values ? rows.toSorted((one, other) => key(one) - key(other) || one - other) : rows;
    this.profit = rows.reduce((sum, row) => sum + table.profit[row], 0);
    this.turnTo(0);
  }

  turnTo(first) {
    const last = this.list((this.first = first), PAGE_ROWS), pressed = document.activeElement;
    element("previous").disabled = first === 0;
    element("next").disabled = last === this.sorted.length;
    if (pressed.disabled) this.body.rows[0].focus();
  }

  list(first, count) {
    const rows = [...this.sorted.slice(first, first + count)], last = first + rows.length, { length } = this.sorted;
    this.body.replaceChildren(...rows.map((row, place) => this.rowOf(row, first + place)));
    const total = `net profit ${signedMoney(this.profit)} ${this.data.currency}`;
    element("page").textContent = length ? `${plain(first + 1)} to ${plain(last)} of ${plain(length)} trades, ${total}` : "No trade passes these filters";
    return last;
  }

  // One row is in the order of Tab, and the arrows lead to the others.
  rowOf(row, place) {
    const trade = this.trades.at(row), line = make("tr", { tabIndex: place === this.first ? 0 : -1, className: row === this.chosen ? "chosen" : "" });
    for (const [, name, format = String] of this.columns) {
      const tone = name === "profit" && trade.profit ? (trade.profit > 0 ? "gain" : "loss") : this.trades.table.words[name] ? "text" : "";
      line.append(make("td", { className: `${name} ${tone}` }, format(trade[name], trade)));
    }
    line.onclick = () => this.choose(row, true);
    line.onkeydown = (event) => {
      const next = place + { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (event.key === "Enter" || event.key === " ") line.click();
      else if (next >= 0 && next < this.sorted.length) this.focus(next);
      else return;
      event.preventDefault();
    };
    return line;
  }

  focus(place) {
    this.turnTo(place - (place % PAGE_ROWS));
    for (const line of this.body.rows) line.tabIndex = line.sectionRowIndex === place % PAGE_ROWS ? 0 : -1;
    this.body.rows[place % PAGE_ROWS].focus();
  }

  async choose(row, goThere) {
    const { chart } = this, trade = this.trades.at((this.chosen = row));
    for (const line of this.body.rows) line.classList.toggle("chosen", this.sorted[this.first + line.sectionRowIndex] === row);
    if (goThere) await chart.open(trade.symbol, trade);
    else chart.drawSoon((chart.chosen = trade));
    element("why").replaceChildren(...this.explain(trade));
    if (goThere) element("trade-chart").scrollIntoView({ block: "start" });
  }

  step(direction) {
    const place = this.sorted.indexOf(this.chosen) + direction;
    if (place < 0 || place >= this.sorted.length) return;
    this.turnTo(place - (place % PAGE_ROWS));
    this.choose(this.sorted[place], true);
  }

  explain(trade) {
    const { chart, data } = this, { pending } = data, { price } = chart, time = (value) => stamp(value, data.clock);
    const placed = rowAt(pending.ticket, trade.ticket), waited = pending.ticket[placed] === trade.ticket;
    const order = waited ? `, by a ${wordOf(pending, "kind", placed).toLowerCase()} order at ${price(pending.price[placed])} from ${time(pending.time[placed])}` : "";
    const entryDay = `${time(trade.entry_time).slice(0, 10)} `;
    const moves = (name) => {
      const steps = this.trades.stopsOf(trade).filter((step, at, all) => !Object.is(step[name], all[at - 1]?.[name] ?? NaN));
      const texts = steps.map((step) => (step[name] ? price(step[name]) : "none") + (step.time > trade.entry_time ? ` (${time(step.time).replace(entryDay, "")})` : ""));
      return (texts.length > LISTED_MOVES ? [...texts.slice(0, LISTED_MOVES), "…", texts.at(-1)] : texts).join(" → ");
    };
    const rows = {
      Entry: `${time(trade.entry_time)} at ${price(trade.entry_price)}${order}`,
      "Values at entry": chart.valuesBefore(waited ? pending.time[placed] : trade.entry_time, trade.strategy).join(" · "),
      "Stop-loss": moves("sl"),
      "Take-profit": moves("tp"),
      Exit: `${time(trade.exit_time)} at ${price(trade.exit_price)}: ${data.reasons[trade.exit_reason].toLowerCase()}`,
      "Values at exit": trade.exit_reason === "signal" ? chart.valuesBefore(trade.exit_time, trade.strategy).join(" · ") : "",
    };
    const what = `#${trade.row + 1} ${capital(trade.side)} ${plain(trade.lots)} ${data.size.toLowerCase().slice(0, trade.lots === 1 ? -1 : undefined)} ${trade.symbol}`;
    const result = make("span", { className: trade.profit > 0 ? "gain" : "loss" }, `${signedMoney(trade.profit)} ${data.currency}`);
    const told = Object.entries(rows).filter(([, text]) => text).map(([name, text]) => make("div", {}, make("dt", {}, name), make("dd", {}, text)));
    return [make("h3", {}, [what, trade.strategy, trade.tag].filter(Boolean).join(" · "), " · ", result), make("dl", { className: "facts" }, ...told)];
  }
}
