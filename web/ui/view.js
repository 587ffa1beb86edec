/**
 * The view lives in the URL's fragment, and nowhere else: a control changes the URL, and the page
 * follows it.
 *
 *     from, to                 the timeline's range
 *     since, until             the chosen window; without them, the whole range
 *     base-since, base-until   the window to compare with
 *     event, recording, and the filters, as the API names them
 *     by                       what the timeline is stacked by
 *     zoom, focus, inverted, search, selected, sort
 */
/** @import {Pairs, Span} from "./types.js" */

export const FILTERS = [
  "comm",
  "unit",
  "container",
  "pod",
  "namespace",
  "user",
  "thread",
  "exe",
  "pid",
  "build-id",
  "function",
  "host-name",
  "label",
];

/** @type {() => void} */
let onViewChange = () => {};

export function currentView() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {string} key */
export function viewValue(key) {
  return currentView().get(key) ?? "";
}

/**
 * @param {URLSearchParams} view
 * @param {boolean} [replace] Whether Back should pass over the present view.
 */
export function goToView(view, replace = false) {
  const text = view.toString().replaceAll("%3A", ":").replaceAll("%40", "@");
  if (text === location.hash.slice(1)) return;
  history[replace ? "replaceState" : "pushState"](null, "", `#${text}`);
  onViewChange();
}

/**
 * @param {Record<string, string>} changes An empty value removes its key.
 * @param {boolean} [replace]
 */
export function changeView(changes, replace = false) {
  const view = currentView();
  for (const [key, value] of Object.entries(changes)) {
    if (value) view.set(key, value);
    else view.delete(key);
  }
  goToView(view, replace);
}

/** @param {string} key */
export function toggleInView(key) {
  changeView({ [key]: viewValue(key) ? "" : "1", zoom: "" });
}

/**
 * Adds the filter, or removes it if it is there.
 * @param {string} key
 * @param {string} value
 */
export function toggleFilter(key, value) {
  const view = currentView();
  if (view.has(key, value)) view.delete(key, value);
  else if (key === "function") view.set(key, value);
  else view.append(key, value);
  goToView(view);
}

/** @param {() => void} listener */
export function followView(listener) {
  onViewChange = listener;
  addEventListener("popstate", listener);
}

/**
 * @param {string[]} keys
 * @returns {Pairs}
 */
export function viewPairs(...keys) {
  return [...currentView()].filter(([key]) => keys.includes(key));
}

/** @param {number} time */
function timeText(time) {
  return new Date(Math.round(time * 1000)).toISOString().replace(".000", "");
}

const SPAN_KEYS = {
  range: ["from", "to"],
  window: ["since", "until"],
  base: ["base-since", "base-until"],
};

/**
 * The changes that set or clear one of the view's spans.
 * @param {keyof typeof SPAN_KEYS} which
 * @param {Span | null} span
 */
export function spanChanges(which, span) {
  return Object.fromEntries(SPAN_KEYS[which].map((key, i) => [key, span ? timeText(span[i]) : ""]));
}

/**
 * @param {keyof typeof SPAN_KEYS} which
 * @returns {Span | null}
 */
export function viewSpan(which) {
  const [start, end] = SPAN_KEYS[which].map((key) => Date.parse(viewValue(key)) / 1000);
  return start < end ? [start, end] : null;
}
