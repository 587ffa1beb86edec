/** Keys that work anywhere on the page, and the theme. */
import { isDark, setTheme } from "./colours.js";
import { byId, dialog } from "./dom.js";
import { changeView, viewValue } from "./view.js";

const THEME_KEY = "profd-theme";

/** @type {Record<string, string>} The control that each key works. */
const SHORTCUTS = {
  "/": "search",
  f: "filter",
  g: "time",
  t: "timeline",
  v: "flame",
  i: "invert",
  c: "compare",
  r: "refresh",
  s: "snapshot",
  "[": "earlier",
  "]": "later",
  "-": "wider",
  "+": "closer",
  "?": "help",
};

/** Undoes the narrowest thing first. */
function stepOut() {
  if (viewValue("zoom") || viewValue("selected")) changeView({ zoom: "", selected: "" });
  else if (viewValue("search")) changeView({ search: "" });
  else changeView({ focus: "" });
}

export function connectKeys() {
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    const busy = document.querySelector("dialog[open], :popover-open");
    if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("input, select")) {
      if (event.key === "Escape") target.blur();
      return;
    }
    if (event.key === "Escape") return stepOut();
    const control = document.getElementById(SHORTCUTS[event.key] ?? "");
    if (!control?.checkVisibility()) return;
    event.preventDefault();
    if (control.matches("button")) control.click();
    else control.focus();
  });
  byId("help").onclick = () => dialog("help-dialog").showModal();
  for (const close of document.querySelectorAll("dialog .close")) {
    close.addEventListener("click", () => close.closest("dialog")?.close());
  }
}

/**
 * Follows the system's theme until the other is chosen.
 * @param {() => void} redraw
 */
export function connectTheme(redraw) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const usual = () => (system.matches ? "dark" : "light");
  /** @param {string} theme */
  const apply = (theme) => {
    setTheme(theme);
    redraw();
  };
  // A saved page may be shown where it is denied storage, as in a CI system's sandboxed frame.
  const store = origin === "null" ? null : localStorage;
  system.onchange = () => apply(store?.getItem(THEME_KEY) ?? usual());
  byId("theme").onclick = () => {
    const theme = isDark() ? "light" : "dark";
    if (theme === usual()) store?.removeItem(THEME_KEY);
    else store?.setItem(THEME_KEY, theme);
    apply(theme);
  };
  apply(store?.getItem(THEME_KEY) ?? usual());
}
