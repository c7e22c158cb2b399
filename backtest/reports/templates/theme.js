"use strict";
// The system's theme, until the button chooses the other. A frame in a notebook may store nothing.
try {
  if (localStorage.backtestTheme) document.documentElement.dataset.theme = localStorage.backtestTheme;
} catch {}

document.getElementById("theme").onclick = () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.backtestTheme = dataset.theme;
  } catch {}
};
