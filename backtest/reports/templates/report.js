"use strict";
// Starts the charts of a report, or of a notebook's frame, which has only some of them.

async function showStrategies(root, strategies) {
  const tables = await Promise.all(strategies.map(({ table }) => unpack(table)));
  const layers = tables.map(({ time, value }, number) =>
    lineLayer({ label: strategies[number].name, colour: `series-${number % COLOURS}`, xs: time, ys: value, format: signedMoney }));
  new CalendarChart(root, 10, tables[0].time, [{ name: "members", height: 240, layers, format: money, tick: axisMoney, least: 0.01 }]);
}

// A click on the whole period's equity shows that moment's candles.
function showOverview(root, data, chart) {
  const overview = new CalendarChart(root, data.clock, data.equity.time, equityPanes(data, (time) => time, [220, 66]));
  overview.onpick = ({ time }) => {
    const x = chart.placeOf(time), half = Math.min(chart.span, (200 * chart.bars.rows) / chart.bars.decisions.length) / 2;
    chart.show(x - half, x + half);
    element("trade-chart").scrollIntoView({ block: "start" });
  };
}

(async () => {
  const data = JSON.parse(element("chart-data").textContent);
  await Promise.all(["equity", "trades", "stops", "pending"].map(async (name) => (data[name] &&= await unpack(data[name]))));
  const trades = new Trades(data.trades, data.stops), chart = (window.chart = new CandleChart(element("chart"), data, trades));
  if (element("overview")) showOverview(element("overview"), data, chart);
  if (element("members")) showStrategies(element("members"), data.strategies);
  await chart.open(trades.rows.length ? trades.at(0).symbol : data.symbols[0].name);
  const list = new TradeList(data, trades, chart);
  chart.ondraw = (view) => (element("view").textContent = view.text);
  const buttons = {
    "zoom-in": () => chart.zoom(1 / 3),
    "zoom-out": () => chart.zoom(3),
    "zoom-all": () => chart.zoom(Infinity),
    earlier: () => list.step(-1),
    later: () => list.step(1),
  };
  for (const [id, action] of Object.entries(buttons)) element(id)?.addEventListener("click", action);
})();
