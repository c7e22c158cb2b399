"use strict";

// What is undefined sorts last in either direction.
function compareValues(one, other, direction) {
  if (one === null || other === null) return (one === null) - (other === null);
  return direction * (one < other ? -1 : one > other ? 1 : 0);
}

// Calls sortBy(column, 1 or -1) when a heading is clicked.
function makeSortable(table, sortBy) {
  const headings = [...table.querySelectorAll("thead th")];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.onclick = () => {
      const ascending = heading.getAttribute("aria-sort") !== "ascending";
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      sortBy(column, ascending ? 1 : -1);
    };
  });
}

for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0];
  const valueOf = ({ dataset, textContent }) => {
    if (dataset.value === undefined) return (dataset.text ?? textContent).trim().toLowerCase();
    return dataset.value === "" ? null : Number(dataset.value);
  };
  makeSortable(table, (column, direction) => {
    const byColumn = (one, other) => compareValues(valueOf(one.cells[column]), valueOf(other.cells[column]), direction);
    body.append(...[...body.rows].sort(byColumn));
  });
}

// What scrolls can be scrolled by keyboard.
for (const box of document.querySelectorAll(".scroll")) {
  new ResizeObserver(() => {
    if (box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight) box.tabIndex = 0;
    else box.removeAttribute("tabindex");
  }).observe(box);
}
