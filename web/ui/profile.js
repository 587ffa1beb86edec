/** Everything below the timeline: shows one answer as the view asks. */
/** @import {Envelope, FlameAnswer} from "./types.js" */
import { KINDS, changeColour, isDark, kindColour } from "./colours.js";
import { showCoverage } from "./coverage.js";
import { connectDetails, showDetails } from "./details.js";
import { byId, element, field, swatch } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { formatAmount, formatRate, formatShare, formatSpan, spanOf } from "./format.js";
import { remembering } from "./remember.js";
import { showChanges, showFunctions } from "./table.js";
import { Tree, functionRows, reshape, searchTest } from "./tree.js";
import { changeView, toggleInView, viewValue } from "./view.js";

/** @param {Envelope} answer */
function summaryOf(answer) {
  const amount = `${formatAmount(answer.total, answer)} of ${answer.event.replace("cpu-clock", "CPU time")}`;
  return [
    element("b", "", formatSpan(spanOf(answer.window))),
    element("b", "", formatRate(answer.rate, answer)),
    element("span", "muted", `${amount} in ${answer.samples.toLocaleString("en")} samples`),
  ];
}

/** @param {FlameAnswer} answer */
function showSummary(answer) {
  const { base } = answer;
  const parts = summaryOf(answer);
  if (base && !base.empty)
    parts.splice(2, 1, element("span", "muted", "against"), ...summaryOf(base).slice(0, 2));
  byId("summary").replaceChildren(...parts);
  showCoverage(answer);
}

/** @param {Tree} tree */
function showColourKey(tree) {
  const present = new Set(tree.kinds);
  const entries = tree.base
    ? [
        ["More", changeColour(1, 0)],
        ["Same", changeColour(1, 1)],
        ["Less", changeColour(0, 1)],
      ]
    : Object.entries(KINDS)
        .filter(([kind]) => kind !== "process" && present.has(kind))
        .map(([kind, { label }]) => [label, kindColour(kind)]);
  byId("colour-key").replaceChildren(
    ...entries.map(([label, colour]) => element("span", "key", swatch(colour), label)),
  );
}

/**
 * @param {Tree} tree
 * @param {string} search
 */
function findMatches(tree, search) {
  const marked = search ? tree.names.map(searchTest(search)) : null;
  const nodes = marked ? tree.outermost(marked) : [];
  return { marked, nodes: nodes.sort((a, b) => tree.width[b] - tree.width[a]) };
}

export class ProfilePanes {
  graph = new FlameGraph();
  /** @type {FlameAnswer | null} */
  answer = null;
  /** @type {number[]} */
  matchingNodes = [];

  treeOf = remembering((/** @type {FlameAnswer} */ answer) => new Tree(answer.flame));
  shapeOf = remembering(reshape);
  rowsOf = remembering(functionRows);
  matchesOf = remembering(findMatches);
  /** Each takes, after its own arguments, whatever else should make it run again. */
  headOnce = remembering((/** @type {FlameAnswer} */ answer, /** @type {boolean} */ _dark) => {
    showSummary(answer);
    showColourKey(this.treeOf(answer));
    showChanges(answer, this.treeOf(answer));
  });
  tableOnce = remembering((/** @type {FlameAnswer} */ answer, /** @type {string} */ _state) =>
    showFunctions(this.rowsOf(this.treeOf(answer)), answer),
  );
  detailsOnce = remembering(
    (/** @type {FlameAnswer} */ answer, /** @type {string} */ name, /** @type {boolean} */ _dark) =>
      showDetails(name, answer, this.treeOf(answer)),
  );

  constructor() {
    const search = field("search");
    search.oninput = () => changeView({ search: search.value }, Boolean(viewValue("search")));
    search.onkeydown = (event) => {
      if (event.key === "Enter") this.zoomToNextMatch();
    };
    byId("invert").onclick = () => toggleInView("inverted");
    byId("reset-zoom").onclick = () => changeView({ zoom: "", selected: "" });
    byId("clear-focus").onclick = () => changeView({ focus: "", zoom: "" });
    connectDetails();
  }

  zoomToNextMatch() {
    const nodes = this.matchingNodes;
    const at = nodes.indexOf(this.graph.scene?.zoom ?? 0);
    if (nodes.length > 0) this.graph.zoomTo(nodes[(at + 1) % nodes.length]);
  }

  /** @param {FlameAnswer | null} answer */
  show(answer = this.answer) {
    this.answer = answer;
    byId("panes").hidden = byId("summary-bar").hidden = !answer;
    if (!answer) return;
    const [focus, inverted, search, selected] = ["focus", "inverted", "search", "selected"].map(
      viewValue,
    );
    const whole = this.treeOf(answer).total[0];
    const tree = this.shapeOf(this.treeOf(answer), focus, Boolean(inverted));
    const { marked, nodes } = this.matchesOf(tree, search);
    const zoom = tree.find(viewValue("zoom"));
    this.matchingNodes = nodes;
    this.graph.show({ answer, tree, whole, zoom, matches: marked, selected });

    const matched = nodes.reduce((sum, node) => sum + tree.total[node], 0);
    const found = nodes.length > 0 ? `${formatShare(matched / whole)} matches` : "No match";
    byId("matched").textContent = search ? found : "";
    if (field("search").value !== search) field("search").value = search;
    byId("invert").ariaPressed = String(Boolean(inverted));
    byId("reset-zoom").hidden = zoom === 0;
    byId("clear-focus").hidden = !focus;
    byId("focus-name").textContent = `${inverted ? "Callers" : "Callees"} of ${focus}`;

    this.headOnce(answer, isDark());

    // The graph is what the eye is on, so it is painted first.
    byId("side").ariaBusy = "true";
    requestAnimationFrame(() => setTimeout(() => this.showSide()));
  }

  showSide() {
    const { answer } = this;
    const selected = viewValue("selected");
    byId("side").ariaBusy = "false";
    byId("details").hidden = !selected;
    byId("overview").hidden = Boolean(selected);
    if (!answer) return;
    if (selected) this.detailsOnce(answer, selected, isDark());
    else this.tableOnce(answer, `${isDark()} ${viewValue("sort")} ${viewValue("search")}`);
  }
}
