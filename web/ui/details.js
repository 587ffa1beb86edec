/** One function: its callers, its callees and its hot lines. */
/** @import {FlameAnswer, LineRow} from "./types.js" */
/** @import {Tree} from "./tree.js" */
import { ask, embedded, filterPairs, windowPairs } from "./api.js";
import { byId, element, messageOf } from "./dom.js";
import { formatAmount, formatChange, formatRate, formatShare, rateUnit } from "./format.js";
import { barCell, functionCell } from "./table.js";
import { neighbours } from "./tree.js";
import { changeView, viewValue } from "./view.js";

const MAX_NEIGHBOURS = 30;

let linesRequest = new AbortController();

/**
 * @param {string} id
 * @param {HTMLElement[]} rows
 * @param {string} otherwise
 */
function fillSection(id, rows, otherwise) {
  const table = element("table", "", element("tbody", "", ...rows));
  byId(id).replaceChildren(rows.length > 0 ? table : element("p", "muted", otherwise));
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<LineRow[]>}
 */
async function linesOf(name, signal) {
  const pattern = `^${name.replace(/[^\w\u0080-\uffff]/g, "\\$&")}$`;
  const filters = filterPairs().filter(([key]) => key !== "function");
  /** @type {{rows: LineRow[]} | undefined} */
  const answer = embedded.served
    ? await ask(
        "top",
        [
          ...windowPairs(),
          ...filters,
          ["by", "line"],
          ["function", pattern],
          ["sort", "total"],
          ["limit", "50"],
        ],
        signal,
      )
    : embedded.lines;
  return answer?.rows.filter((row) => row.function === name) ?? [];
}

/**
 * @param {string} name
 * @param {FlameAnswer} answer
 * @param {number} total The function's, in the answer's unit.
 */
async function showLines(name, answer, total) {
  linesRequest.abort();
  const { signal } = (linesRequest = new AbortController());
  byId("detail-place").textContent = "";
  fillSection("lines", [], "Loading…");
  try {
    const all = await linesOf(name, signal);
    if (signal.aborted) return;
    const places = new Set(all.flatMap((row) => [row.image, row.file]).filter(Boolean));
    byId("detail-place").textContent = [...places].slice(0, 4).join(" · ");
    const known = all.filter((row) => row.line > 0).sort((a, b) => b.total - a.total);
    const rows = known.map(({ file, line, total: amount }) => {
      const place = element("td", "clip code", `${file.split("/").pop()}:${line}`);
      place.title = `${file}:${line}`;
      const time = element("td", "number muted", formatAmount(amount, answer));
      return element("tr", "", place, barCell(amount / total, formatShare(amount / total)), time);
    });
    const why =
      all.length > 0
        ? "Its file has no line numbers. Debug information would add them."
        : "No lines were kept for it.";
    fillSection("lines", rows, why);
  } catch (error) {
    if (!signal.aborted) fillSection("lines", [], messageOf(error));
  }
}

/**
 * @param {string} name
 * @param {FlameAnswer} answer
 * @param {Tree} tree
 */
export function showDetails(name, answer, tree) {
  const { scale } = tree.flame;
  const { self, total, base, callers, callees } = neighbours(tree, name);
  /** @param {number} value */
  const rate = (value) => (value * scale) / answer.window.recorded_seconds;
  /** @type {(label: string, figure: string, aside: string) => HTMLElement} */
  const tile = (label, figure, aside) =>
    element(
      "div",
      "",
      element("span", "muted", label),
      element("b", "", figure),
      element("span", "muted", aside),
    );
  byId("detail-name").textContent = name;
  byId("detail-figures").replaceChildren(
    tile("Self", formatShare(self / tree.total[0]), formatAmount(self * scale, answer)),
    tile("Total", formatShare(total / tree.total[0]), formatAmount(total * scale, answer)),
    answer.base
      ? tile("Change", formatChange(rate(total - base)), rateUnit(answer))
      : tile("Average", formatRate(rate(total), answer), "over the window"),
  );
  /** @param {typeof callers} rows */
  const lines = (rows) =>
    rows.slice(0, MAX_NEIGHBOURS).map((row) => {
      const time = element("td", "number muted", formatAmount(row.total * scale, answer));
      return element(
        "tr",
        "",
        functionCell(row),
        barCell(row.total / total, formatShare(row.total / total)),
        time,
      );
    });
  fillSection("callers", lines(callers), "It did not run in this window.");
  fillSection("callees", lines(callees), "None: all of its time is its own.");
  showLines(name, answer, total * scale);
}

export function connectDetails() {
  byId("close-details").onclick = () => changeView({ selected: "" });
  byId("merge-callees").onclick = () =>
    changeView({ focus: viewValue("selected"), inverted: "", zoom: "" });
  byId("merge-callers").onclick = () =>
    changeView({ focus: viewValue("selected"), inverted: "1", zoom: "" });
}
