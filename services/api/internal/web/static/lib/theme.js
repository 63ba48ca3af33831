// Light or dark: the system's choice, until a person makes their own.

import { byId, h } from "./dom.js";

const storageKey = "muster-theme";
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (localStorage.getItem(storageKey) ?? (systemDark.matches ? "dark" : "light")) === "dark";

function apply() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  byId("theme").textContent = isDark() ? "Light" : "Dark";
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  localStorage.setItem(storageKey, isDark() ? "light" : "dark");
  apply();
}

export function startTheme() {
  byId("theme").onclick = toggleTheme;
  systemDark.onchange = apply;
  apply();
}

/**
 * A colour of theme.css, in a form that a canvas takes.
 * @param {string} name
 */
export function colour(name) {
  const probe = document.body.appendChild(h("span"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}
