/**
 * The flame graph. The canvas is only as large as its window and subtrees too narrow to see are
 * passed over, so drawing costs the same for any size of profile.
 */
/** @import {FlameAnswer} from "./types.js" */
/** @import {Tree} from "./tree.js" */
import { KINDS, changeColour, isDark, kindColour, themeColour } from "./colours.js";
import { byId, element, figureLine, freshContext, hideTooltip, showTooltip } from "./dom.js";
import { formatAmount, formatChange, formatRate, formatShare, rateUnit } from "./format.js";
import { remembering } from "./remember.js";
import { changeView } from "./view.js";

const ROW_HEIGHT = 20;
const NARROWEST_PARENT = 0.5;
const NARROWEST_LABEL = 32;
/** A C++ or Rust namespace, or a part of a Java or Go package. */
const QUALIFIER = /^\w+(::|\/|\.(?=[A-Z(]|\w+\.[A-Z]))/;

/**
 * @typedef {object} FlameScene
 * @property {FlameAnswer} answer
 * @property {Tree} tree
 * @property {number} whole The root's total before any focus.
 * @property {number} zoom
 * @property {boolean[] | null} matches By name, while there is a search.
 * @property {string} selected
 */

/**
 * Namespaces and packages go first, since neighbours mostly share them.
 * @param {string} name
 * @param {number} room In letters.
 */
function shorten(name, room) {
  let rest = name;
  for (let prefix; rest.length > room && (prefix = QUALIFIER.exec(rest));) {
    rest = rest.slice(prefix[0].length);
  }
  return rest.length > room ? `${rest.slice(0, room - 1)}…` : rest;
}

export class FlameGraph {
  /** @type {FlameScene | null} */
  scene = null;
  /** The node that the keyboard is on. */
  cursor = 0;
  canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
  scroller = byId("flame-scroller");
  coloursOf = remembering((/** @type {string[]} */ names, /** @type {boolean} */ _dark) =>
    names.map(() => ""),
  );

  constructor() {
    const { canvas, scroller } = this;
    scroller.onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(scroller);
    canvas.onpointermove = (event) => this.point(this.nodeAt(event), event);
    canvas.onpointerleave = () => this.point(-1);
    canvas.onclick = (event) => this.zoomTo(this.nodeAt(event));
    canvas.onkeydown = (event) => this.onKey(event);
    canvas.onblur = () => this.point(-1);
  }

  /** @param {FlameScene | null} scene */
  show(scene) {
    const moved = scene?.tree !== this.scene?.tree || scene?.zoom !== this.scene?.zoom;
    this.scene = scene;
    if (scene && moved) {
      const { tree, zoom } = scene;
      let deepest = 0;
      for (let node = zoom; node < tree.end[zoom]; node++) {
        deepest = Math.max(deepest, tree.depth[node]);
      }
      byId("flame-extent").style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
      this.cursor = zoom;
      this.reveal(zoom);
      this.point(-1);
      this.canvas.ariaLabel = `Flame graph of ${this.describe(zoom)}`;
    }
    this.draw();
  }

  /** @param {number} node */
  describe(node) {
    const { tree, whole } = /** @type {FlameScene} */ (this.scene);
    return `${tree.nameOf(node)}, ${formatShare(tree.total[node] / whole)}`;
  }

  /** @param {number} node */
  reveal(node) {
    const top = (this.scene?.tree.depth[node] ?? 0) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + 3 * ROW_HEIGHT > scrollTop + clientHeight) {
      this.scroller.scrollTop = top - clientHeight / 3;
    }
  }

  /** @param {number} node */
  zoomTo(node) {
    if (!this.scene || node < 0) return;
    const { tree } = this.scene;
    const selected = tree.kindOf(node) === "process" ? "" : tree.nameOf(node);
    changeView({ zoom: tree.idOf(node), selected });
  }

  /**
   * Where a node is on the canvas. The callers of the zoomed node span all of it.
   * @param {number} node
   */
  boxOf(node) {
    const { tree, zoom } = /** @type {FlameScene} */ (this.scene);
    const scale = this.canvas.clientWidth / tree.width[zoom];
    const y = tree.depth[node] * ROW_HEIGHT - this.scroller.scrollTop;
    if (node <= zoom) return { x: 0, y, width: this.canvas.clientWidth };
    return { x: (tree.left[node] - tree.left[zoom]) * scale, y, width: tree.width[node] * scale };
  }

  /** @param {MouseEvent} event */
  nodeAt(event) {
    if (!this.scene) return -1;
    const { tree, zoom } = this.scene;
    const depth = Math.floor((event.offsetY + this.scroller.scrollTop) / ROW_HEIGHT);
    const at = tree.left[zoom] + (event.offsetX / this.canvas.clientWidth) * tree.width[zoom];
    let node = zoom;
    while (node > 0 && tree.depth[node] > depth) node = tree.parent[node];
    while (node >= 0 && tree.depth[node] < depth) {
      node = tree.children(node).find((child) => at < tree.left[child] + tree.width[child]) ?? -1;
    }
    return node;
  }

  draw() {
    this.canvas.style.height = `${this.scroller.clientHeight}px`;
    const { context, width, height } = freshContext(this.canvas);
    if (!this.scene) return;
    const { tree, zoom, matches, selected } = this.scene;
    const [ink, faint, dim, found] = ["frame-ink", "muted", "frame-dim", "match"].map(themeColour);
    const scale = width / tree.width[zoom];
    const scrolled = this.scroller.scrollTop;
    const letterWidth = context.measureText("abcdefghijklmnopqrstuvwxyz_").width / 27;
    const colours = this.coloursOf(tree.names, isDark());
    context.strokeStyle = ink;

    /** @type {(node: number, x: number, size: number) => void} */
    const drawFrame = (node, x, size) => {
      const y = tree.depth[node] * ROW_HEIGHT - scrolled;
      if (y <= -ROW_HEIGHT || y >= height) return;
      const name = tree.name[node];
      const dimmed = matches ? !matches[name] : false;
      if (dimmed) context.fillStyle = dim;
      else if (tree.base) context.fillStyle = changeColour(tree.total[node], tree.base[node]);
      else if (matches) context.fillStyle = found;
      else if (tree.kindOf(node) === "process")
        context.fillStyle = kindColour("process", tree.names[name]);
      else context.fillStyle = colours[name] ||= kindColour(tree.kinds[name], tree.names[name]);
      if (node < zoom) context.globalAlpha = 0.45;
      context.fillRect(x, y, size > 3 ? size - 1 : size, ROW_HEIGHT - 1);
      if (node < zoom) context.globalAlpha = 1;
      const text = tree.names[name];
      if (text === selected && size > 3)
        context.strokeRect(x + 0.5, y + 0.5, size - 2, ROW_HEIGHT - 2);
      if (size < NARROWEST_LABEL) return;
      const room = Math.floor((size - 9) / letterWidth);
      context.fillStyle = dimmed ? faint : ink;
      context.fillText(shorten(text, room), x + 4, y + ROW_HEIGHT / 2, size - 7);
    };

    for (let node = tree.parent[zoom]; node >= 0; node = tree.parent[node]) {
      drawFrame(node, 0, width);
    }
    const lastRow = (scrolled + height) / ROW_HEIGHT;
    for (let node = zoom; node < tree.end[zoom]; node++) {
      const x = (tree.left[node] - tree.left[zoom]) * scale;
      const size = tree.width[node] * scale;
      // Whole pixels are sharper and much quicker to fill, and bound the boxes in a row.
      const pixels = Math.round(x + size) - Math.round(x);
      if (pixels > 0) drawFrame(node, Math.round(x), pixels);
      if (pixels === 0 || size < NARROWEST_PARENT || tree.depth[node] > lastRow)
        node = tree.end[node] - 1;
    }
  }

  /** @param {number} node */
  tooltipFor(node) {
    const { tree, answer, whole } = /** @type {FlameScene} */ (this.scene);
    const seconds = answer.window.recorded_seconds;
    const { scale } = tree.flame;
    /** @param {number} value */
    const amount = (value) =>
      `${formatAmount(value * scale, answer)} · ${formatShare(value / whole)}`;
    /** @param {number} value */
    const rate = (value) => (value * scale) / seconds;
    const total = tree.total[node];
    const lines = [
      element("div", "tip-name", tree.nameOf(node)),
      element("div", "muted", node === 0 ? "" : (KINDS[tree.kindOf(node)]?.label ?? "")),
      figureLine(amount(total), "Total"),
      figureLine(amount(tree.selfOf(node)), "Self"),
      figureLine(formatRate(rate(total), answer), "Average"),
    ];
    if (!tree.base) return lines;
    const change = `${formatChange(rate(total - tree.base[node]))} ${rateUnit(answer)}`;
    return [
      ...lines,
      figureLine(formatRate(rate(tree.base[node]), answer), "Baseline"),
      figureLine(change, "Change"),
    ];
  }

  /**
   * Outlines a node and tells of it; -1 for none.
   * @param {number} node
   * @param {{clientX: number, clientY: number}} [pointer]
   */
  point(node, pointer) {
    const outline = byId("flame-outline");
    outline.hidden = node < 0;
    this.canvas.style.cursor = node < 0 ? "" : "pointer";
    if (node < 0) return hideTooltip();
    const { x, y, width } = this.boxOf(node);
    outline.style.transform = `translate(${x}px, ${y + this.scroller.scrollTop}px)`;
    outline.style.width = `${Math.max(width - 1, 2)}px`;
    const corner = this.canvas.getBoundingClientRect();
    const beside = { clientX: corner.left + x, clientY: corner.top + y + ROW_HEIGHT / 2 };
    showTooltip(pointer ?? beside, ...this.tooltipFor(node));
  }

  /**
   * @param {string} key
   * @returns {number | undefined}
   */
  nodeAfterKey(key) {
    const { tree, zoom } = /** @type {FlameScene} */ (this.scene);
    const { cursor } = this;
    if (key === "ArrowUp") return Math.max(tree.parent[cursor], 0);
    if (key === "ArrowDown") {
      const below = tree.children(cursor);
      if (cursor < zoom) return below.find((child) => zoom < tree.end[child]);
      return below.sort((a, b) => tree.width[b] - tree.width[a])[0] ?? cursor;
    }
    if (key !== "ArrowLeft" && key !== "ArrowRight") return undefined;
    const step = key === "ArrowLeft" ? -1 : 1;
    for (let node = cursor + step; node > zoom && node < tree.end[zoom]; node += step) {
      if (tree.depth[node] === tree.depth[cursor]) return node;
    }
    return cursor;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (!this.scene || event.altKey) return;
    if (event.key === "Enter") return this.zoomTo(this.cursor);
    const node = this.nodeAfterKey(event.key);
    if (node === undefined) return;
    event.preventDefault();
    this.cursor = node;
    this.reveal(node);
    this.point(node);
    byId("announcer").textContent = this.describe(node);
  }
}
