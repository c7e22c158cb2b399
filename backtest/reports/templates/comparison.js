// The table of runs: it is filtered, its ticked rows are charted, and its listed rows are exported.
const CHARTED_AT_FIRST = 10, PRINTED_WIDTH = 960;
const COLOURS = [
  ...[0, 1, 2, 3, 4, 5].map((number) => `var(--series-${number})`),
  ...["var(--gain)", "var(--loss)", "var(--ink)", "light-dark(#8c564b, #c9a08f)"],
];
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("comparison-data").textContent);
const league = byId("league"), headings = [...league.tHead.rows[0].cells];
const rows = [...league.tBodies[0].rows].map((element, number) => ({
  element,
  number,
  name: data.table.data[number][0],
  box: element.querySelector("input"),
  chart: data.charts.findIndex((chart) => chart.curves.some((curve) => curve.row === number)),
}));
const charts = data.charts.map((chart) => new Curves(byId("curves"), chart));
const listed = () => [...league.tBodies[0].rows].filter((element) => !element.hidden).map((element) => rows[element.dataset.run]);
let charted = new Map(), tickedByHand = false, drawnWidth;

// A word, or a column's name with a comparison. Percentages are compared as they are shown.
function parseTerm(term) {
  const [, name, sign, wanted] = term.match(/^(.+?)(<=|>=|!=|=|<|>)(.*)$/) ?? [];
  const plain = (text) => text.trim().toLowerCase().replaceAll(" ", "_");
  const hasWord = ({ element }) => [...element.querySelectorAll(".run, .setting, .badge")].some((part) => part.textContent.toLowerCase().includes(term));
  if (!name) return hasWord;
  const names = headings.map((heading) => [plain(heading.dataset.key), plain(heading.textContent)]);
  const matches = [(own) => own === name, (own) => own.endsWith(`.${name}`) || own.endsWith(`_${name}`)];
  const column = matches.map((match) => names.findIndex((own) => own.some(match))).find((at) => at >= 0);
  if (column === undefined && rows.some(hasWord)) return hasWord;
  if (column === undefined) throw new RangeError(`There is no column ${name}. There are: ${names.map(([key]) => key).join(", ")}.`);
  const number = Number(wanted.replace(/[%,]/g, "")), scale = "percent" in headings[column].dataset ? 100 : 1;
  return ({ element }) => {
    const { dataset, textContent } = element.cells[column];
    if (!wanted) return true;
    if (!dataset.value || Number.isNaN(number)) return sign === (plain(dataset.text ?? textContent) === wanted ? "=" : "!=");
    const value = Number((dataset.value * scale).toPrecision(12));
    return sign === "!=" ? value !== number : sign.includes(value < number ? "<" : value > number ? ">" : "=");
  };
}

function filter() {
  const terms = byId("filter").value.toLowerCase().replace(/\s*([<>!]=|[=<>])\s*/g, "$1").split(/\s+/).filter(Boolean);
  try {
    const tests = terms.map(parseTerm);
    for (const row of rows) row.element.hidden = !tests.every((test) => test(row));
    update();
    byId("filter").setAttribute("aria-invalid", false);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
    byId("listed").textContent = error.message;
    byId("filter").setAttribute("aria-invalid", true);
  }
}

// Until a box is ticked by hand, the charts follow the top of the table.
function update() {
  const counts = charts.map(() => 0), inView = listed();
  if (!tickedByHand) for (const row of inView) row.box.checked = ++counts[row.chart] <= CHARTED_AT_FIRST;
  chart(inView.filter((row) => row.box.checked));
  const count = inView.length < rows.length ? `${inView.length} of ${rows.length} rows` : `${rows.length} ${rows.length > 1 ? "rows" : "row"}`;
  byId("listed").textContent = `${count}, ${charted.size} charted. Tick a row to chart it, and click a heading to sort.`;
  draw();
  showCorrelations();
  const testers = byId("metatrader").querySelector("table");
  const hidden = [...testers.rows[0].cells].map((cell, at) => at > 0 && !charted.has(Number(cell.dataset.of)));
  for (const line of testers.rows) hidden.forEach((is, at) => (line.cells[at].hidden = is));
}

// A row keeps its colour while it is charted, and a new one takes the first that is free.
function chart(ticked) {
  const before = charted, taken = new Set(ticked.map((row) => before.get(row.number)?.slot));
  charted = new Map();
  for (const row of ticked) {
    let slot = before.get(row.number)?.slot;
    if (slot === undefined) for (slot = 0; taken.has(slot); ) slot++;
    taken.add(slot);
    const colour = COLOURS[slot] ?? `oklch(${[0.58, 0.68, 0.76][slot % 3]} 0.14 ${(slot * 137.5) % 360})`;
    charted.set(row.number, { name: row.name, slot, colour });
    row.element.style.setProperty("--own", colour);
  }
}

function draw(width = byId("curves").clientWidth) {
  drawnWidth = width;
  for (const one of charts) one.draw(charted, width);
}

function showCorrelations() {
  const table = byId("correlation").querySelector("table");
  table.replaceChildren();
  const heading = add(add(table, "thead"), "tr"), body = add(table, "tbody");
  add(heading, "th", {}, "Run");
  [...charted].forEach(([row, { name, colour }], at) => {
    addName(add(heading, "th", { title: name }), colour, at + 1);
    const line = add(body, "tr");
    addName(add(line, "td"), colour, `${at + 1}. ${name}`);
    for (const value of [...charted.keys()].map((other) => data.correlations[row][other])) {
      const tint = `color-mix(in srgb, var(${value > 0 ? "--blue" : "--series-1"}) ${Math.abs(value) * 45}%, transparent)`;
      add(line, "td", { style: `background: ${tint}` }, value === null ? "n/a" : value.toFixed(2));
    }
  });
}

// A spreadsheet would run text that starts like a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

byId("export").onclick = () => {
  const lines = [data.table.columns, ...listed().map((row) => data.table.data[row.number])];
  const file = new Blob(["\ufeff", ...lines.map((line) => `${line.map(csvCell).join(",")}\r\n`)], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "comparison.csv" }).click();
};

function showColumn(heading, shown) {
  for (const line of league.rows) line.cells[heading.cellIndex].hidden = !shown;
  const more = headings.filter((one) => one.hidden).length;
  byId("choose-columns").textContent = more ? `Columns (${more} more)` : "Columns";
}

// The lesser columns make way for p and the verdict. A phone scrolls anyway, and drops only what the names say.
function fitColumns() {
  const box = league.parentElement, settings = headings.filter((heading) => heading.matches(".setting"));
  const lesser = ["sortino", "win_rate", "net_profit"].flatMap((key) => headings.filter((heading) => heading.dataset.key === key));
  const named = settings.filter((heading) => rows.every((row) => row.name.includes(` ${heading.dataset.key}=`)));
  for (const heading of box.clientWidth < 700 ? named : lesser) if (box.scrollWidth > box.clientWidth) showColumn(heading, false);
}

fitColumns();
for (const heading of headings.slice(1)) {
  const label = add(byId("columns"), "label"), box = add(label, "input", { type: "checkbox" });
  label.append(` ${heading.textContent}`);
  box.checked = !heading.hidden;
  (box.onchange = () => showColumn(heading, box.checked))();
}
byId("choose-columns").onclick = ({ target }) => target.setAttribute("aria-expanded", !byId("columns").toggleAttribute("hidden"));

function tick(some, checked) {
  for (const row of some) row.box.checked = checked;
  tickedByHand = true;
  update();
}

byId("show-all").onclick = () => tick(listed(), true);
byId("show-none").onclick = () => tick(rows, false);
league.onchange = () => tick([]);
league.tHead.addEventListener("click", () => update());
byId("filter").oninput = filter;
for (const kind of ["pointerover", "focusin"]) {
  byId("summary").addEventListener(kind, ({ target }) => charts.forEach((one) => one.pickOut(Number(target.closest("[data-run]")?.dataset.run))));
}
addEventListener("resize", () => byId("curves").clientWidth === drawnWidth || draw());
addEventListener("beforeprint", () => {
  draw(PRINTED_WIDTH);
  document.querySelector("#notes details")?.setAttribute("open", "");
});
addEventListener("afterprint", () => draw());
filter();
