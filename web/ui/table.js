/** The table of functions, and the list of what changed. */
/** @import {FlameAnswer} from "./types.js" */
/** @import {FunctionRow, Tree} from "./tree.js" */
import { kindColour } from "./colours.js";
import { button, byId, element, swatch } from "./dom.js";
import { formatAmount, formatChange, formatNumber, formatShare, rateUnit } from "./format.js";
import { searchTest } from "./tree.js";
import { changeView, viewValue } from "./view.js";

const ROWS_AT_A_TIME = 60;

/** @type {Record<string, (a: FunctionRow, b: FunctionRow) => number>} */
const ORDERS = {
  self: (a, b) => b.self - a.self || b.total - a.total,
  total: (a, b) => b.total - a.total || b.self - a.self,
  change: (a, b) => b.total - b.base - (a.total - a.base),
  name: (a, b) => Number(a.name > b.name) - Number(a.name < b.name),
};

/**
 * A cell with a bar behind its text.
 * @param {number} share
 * @param {string} text
 */
export function barCell(share, text) {
  const cell = element("td", "number bar", text);
  cell.style.setProperty("--share", `${Math.min(100 * share, 100)}%`);
  return cell;
}

/**
 * A cell that opens a function's details.
 * @param {{name: string, kind: string}} row
 */
export function functionCell({ name, kind }) {
  const label = [swatch(kindColour(kind, name)), element("span", "clip", name)];
  const link =
    kind === "process"
      ? element("span", "name", ...label)
      : button("name", () => changeView({ selected: name }), ...label);
  link.title = name;
  return element("td", "", link);
}

/** @param {number} change */
function changeCell(change) {
  const text = formatChange(change);
  return element("td", `number ${text === "0" ? "muted" : change > 0 ? "more" : "less"}`, text);
}

/**
 * @param {string} key
 * @param {string} label
 * @param {string} sort The present order: a key, after "-" if it is reversed.
 */
function sortHeading(key, label, sort) {
  const reorder = () => changeView({ sort: sort === key ? `-${key}` : key }, true);
  const control = button("", reorder, label);
  control.id = `sort-${key}`;
  const heading = element("th", key === "name" ? "" : "number", control);
  if (sort.replace("-", "") === key) {
    heading.ariaSort = (sort === key) === (key === "name") ? "ascending" : "descending";
  }
  return heading;
}

/**
 * @param {FunctionRow[]} all
 * @param {FlameAnswer} answer
 */
export function showFunctions(all, answer) {
  const { scale, total: totals } = answer.flame;
  const sort = viewValue("sort") || "self";
  const order = ORDERS[sort.replace("-", "")] ?? ORDERS.self;
  const test = searchTest(viewValue("search"));
  const rows = viewValue("search") ? all.filter((row) => test(row.name)) : [...all];
  rows.sort(sort.startsWith("-") ? (a, b) => order(b, a) : order);

  const mostSelf = all.reduce((most, row) => Math.max(most, row.self), 1);
  /** @type {(value: number, fullBar: number) => HTMLElement} */
  const shareCell = (value, fullBar) => {
    const cell = barCell(value / fullBar, formatShare(value / totals[0]));
    cell.title = formatAmount(value * scale, answer);
    return cell;
  };
  /** @param {FunctionRow} row */
  const lastCell = (row) =>
    answer.base
      ? changeCell(((row.total - row.base) * scale) / answer.window.recorded_seconds)
      : element("td", "number muted", formatAmount(row.total * scale, answer));
  const body = element("tbody", "");
  const more = byId("more-functions");
  more.onclick = () => {
    for (const row of rows.splice(0, Math.max(ROWS_AT_A_TIME, body.rows.length))) {
      body.append(
        element(
          "tr",
          "",
          functionCell(row),
          shareCell(row.self, mostSelf),
          shareCell(row.total, totals[0]),
          lastCell(row),
        ),
      );
    }
    more.hidden = rows.length === 0;
    more.textContent = `Show more (${rows.length.toLocaleString("en")} left)`;
  };
  byId("no-functions").hidden = rows.length > 0;
  more.click();

  const focused = document.activeElement?.id ?? "";
  const headings = element(
    "tr",
    "",
    sortHeading("name", "Function", sort),
    sortHeading("self", "Self", sort),
    sortHeading("total", "Total", sort),
    answer.base
      ? sortHeading("change", "Change", sort)
      : element("th", "number", answer.unit === "seconds" ? "Time" : "Count"),
  );
  byId("functions").replaceChildren(element("thead", "", headings), body);
  if (focused.startsWith("sort-")) byId(focused).focus();
}

/**
 * The node at the end of a path of names, or the last one that the tree has.
 * @param {Tree} tree
 * @param {string[]} path
 */
function nodeOnPath(tree, path) {
  return path.reduce(
    (node, name) => tree.children(node).find((child) => tree.nameOf(child) === name) ?? node,
    0,
  );
}

/**
 * @param {FlameAnswer} answer
 * @param {Tree} tree
 */
export function showChanges(answer, tree) {
  const { base, rows = [], programs = [] } = answer;
  byId("changes").hidden = !base;
  if (!base) return;
  const lines = rows.map((row) => {
    const cell = functionCell(row);
    const zoom = () => tree.idOf(nodeOnPath(tree, row.stack));
    const link = /** @type {HTMLElement} */ (cell.firstChild);
    link.onclick = () =>
      changeView({
        zoom: zoom(),
        focus: "",
        inverted: "",
        selected: row.kind === "process" ? "" : row.name,
      });
    link.append(element("span", "muted clip", row.comm));
    const figures = [row.base_rate, row.rate].map((rate) =>
      element("td", "number", formatNumber(rate)),
    );
    return element("tr", "", cell, ...figures, changeCell(row.change_rate));
  });
  const headings = ["Before", "Now", "Change"].map((text) => element("th", "number", text));
  const head = element(
    "thead",
    "",
    element("tr", "", element("th", "", `In ${rateUnit(answer)}`), ...headings),
  );
  const quiet = base.empty ?? "Nothing changed by more than sampling noise.";
  byId("changes").replaceChildren(
    element("h2", "", "What changed"),
    ...programs.map(({ text }) => element("p", "", text)),
    lines.length > 0
      ? element("table", "", head, element("tbody", "", ...lines))
      : element("p", "muted", quiet),
  );
}
