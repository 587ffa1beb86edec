/** The stacked timeline, on which windows are chosen. */
/** @import {Span, TimelineAnswer} from "./types.js" */
import { embedded, isLive } from "./api.js";
import { colourSeries, themeColour } from "./colours.js";
import {
  button,
  byId,
  element,
  figureLine,
  freshContext,
  hideTooltip,
  showTooltip,
  swatch,
} from "./dom.js";
import { formatClock, formatDay, formatNumber, formatRate, formatSpan, spanOf } from "./format.js";
import { changeView, currentView, spanChanges, toggleFilter, viewSpan, viewValue } from "./view.js";

const AXIS_WIDTH = 44;
const AXIS_HEIGHT = 20;
const PLOT_TOP = 12;
/** Less is the tail of a burst in the next bar, or one host's among very many. */
const LEAST_MARKED_SECONDS = 0.1;
const MARKS = /** @type {const} */ ([
  { kind: "burst", sign: "▲", colour: "accent", label: "Sampled faster (burst)" },
  { kind: "slowed", sign: "▼", colour: "poor", label: "Sampled slower (budget)" },
]);
const DAY_SECONDS = 86400;
const TICK_SECONDS = [
  1,
  2,
  5,
  10,
  30,
  60,
  120,
  300,
  600,
  1800,
  3600,
  7200,
  21600,
  43200,
  DAY_SECONDS,
  2 * DAY_SECONDS,
  7 * DAY_SECONDS,
  30 * DAY_SECONDS,
  365 * DAY_SECONDS,
];

/** @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * The buckets that have anything. One that was recorded only in part is drawn that much narrower.
 * @param {TimelineAnswer} answer
 */
function recordedBars({ recorded, start, step }) {
  return recorded.flatMap((seconds, bucket) => {
    const length = seconds < 0.9 * step ? seconds : step;
    const leadsIn = !recorded[bucket - 1] && recorded[bucket + 1] > 0;
    const from = start + bucket * step + (leadsIn ? step - length : 0);
    return seconds > 0 ? [{ bucket, from, to: from + length }] : [];
  });
}

/** @param {(typeof MARKS)[number]} mark */
function markSign({ sign, colour }) {
  const made = element("span", "mark", sign);
  made.style.color = `var(--${colour})`;
  return made;
}

export class Timeline {
  /** @type {TimelineAnswer | null} */
  answer = null;
  /** @type {Span} */
  range = [0, 1];
  /** @type {string[]} */
  colours = [];
  /** @type {{from: number, to: number, which: "window" | "base"} | null} */
  drag = null;
  canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));

  constructor() {
    const { canvas } = this;
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.onpointermove = (event) => this.onMove(event);
    canvas.onpointerleave = hideTooltip;
    if (!embedded.served) return;
    canvas.onpointerdown = (event) => {
      if (event.button !== 0 || !this.answer) return;
      const time = this.timeAt(event.offsetX);
      this.drag = { from: time, to: time, which: event.shiftKey ? "base" : "window" };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointerup = () => this.endDrag();
    canvas.onpointercancel = () => (this.drag = null);
    canvas.onkeydown = (event) => this.onKey(event);
  }

  /** @param {TimelineAnswer | null} answer */
  show(answer) {
    this.answer = answer?.step ? answer : null;
    if (this.answer) this.range = this.rangeOf(this.answer);
    const series = answer?.series ?? [];
    this.colours = colourSeries(series.map(({ name }) => name));
    const by = viewValue("by") || "comm";
    const entries = series.map(({ name }, i) => {
      const label = [swatch(this.colours[i]), element("span", "clip", name)];
      if (!embedded.served || /^\(.*\)$/.test(name)) return element("span", "key", ...label);
      const entry = button("key", () => toggleFilter(by, name), ...label);
      entry.title = `Show only ${name}`;
      entry.ariaPressed = String(currentView().has(by, name));
      return entry;
    });
    const marks = MARKS.filter(({ kind }) =>
      this.answer?.[kind].some((seconds) => seconds >= LEAST_MARKED_SECONDS),
    ).map((mark) => element("span", "key muted", markSign(mark), mark.label));
    byId("legend").replaceChildren(...entries, ...marks);
    this.draw();
  }

  /**
   * A young history fills the width, rather than hiding at the right of a long gap.
   * @param {TimelineAnswer} answer
   * @returns {Span}
   */
  rangeOf({ asked, history, start: origin, step }) {
    let [start, end] = spanOf(asked);
    if (history && !viewValue("to")) {
      const [first, last] = spanOf(history);
      if (start < last && !isLive()) end = Math.min(end, last);
      start = Math.max(start, isLive() ? Math.min(first, end - 12 * step) : first);
    }
    const [before, after] = [start, end].map((time) => (time - origin) / step);
    return [
      origin + Math.floor(before) * step,
      origin + Math.max(Math.ceil(after), Math.floor(before) + 1) * step,
    ];
  }

  /** @param {number} time */
  xOf(time) {
    const [start, end] = this.range;
    return AXIS_WIDTH + ((time - start) / (end - start)) * (this.canvas.clientWidth - AXIS_WIDTH);
  }

  /** @param {number} x */
  timeAt(x) {
    const [start, end] = this.range;
    const share = (x - AXIS_WIDTH) / (this.canvas.clientWidth - AXIS_WIDTH);
    return start + Math.min(Math.max(share, 0), 0.999999) * (end - start);
  }

  /**
   * The whole buckets from one time to another.
   * @param {{from: number, to: number}} times
   * @returns {Span}
   */
  snap({ from, to }) {
    const { start, step } = /** @type {TimelineAnswer} */ (this.answer);
    const [early, late] = [Math.min(from, to), Math.max(from, to)].map((t) => (t - start) / step);
    const isClick = Math.round(early) === Math.round(late);
    const first = isClick ? Math.floor((early + late) / 2) : Math.round(early);
    return [start + first * step, start + (isClick ? first + 1 : Math.round(late)) * step];
  }

  /**
   * The range is fixed too, so that the link shows the same tomorrow.
   * @param {"window" | "base"} which
   * @param {Span} span
   * @param {boolean} [replace]
   */
  choose(which, span, replace) {
    changeView({ ...spanChanges("range", this.range), ...spanChanges(which, span) }, replace);
  }

  endDrag() {
    const { drag } = this;
    this.drag = null;
    if (drag) this.choose(drag.which, this.snap(drag));
    this.draw();
  }

  /** @param {PointerEvent} event */
  onMove(event) {
    const { answer, drag } = this;
    if (!answer) return;
    const time = this.timeAt(event.offsetX);
    if (drag) {
      drag.to = time;
      this.draw();
      return showTooltip(event, formatSpan(this.snap(drag)));
    }
    const bucket = Math.floor((time - answer.start) / answer.step);
    const lines = answer.series.flatMap(({ name, rates }, i) => {
      const rate = rates[bucket];
      return rate ? [figureLine(formatRate(rate, answer), swatch(this.colours[i]), name)] : [];
    });
    const quiet = answer.recorded[bucket] > 0 ? "Idle" : "Not recorded";
    const title = element("div", "tip-name", formatSpan(this.snap({ from: time, to: time })));
    const marks = MARKS.filter(({ kind }) => answer[kind][bucket] >= LEAST_MARKED_SECONDS).map(
      (mark) =>
        figureLine(`${formatNumber(answer[mark.kind][bucket])} s`, markSign(mark), mark.label),
    );
    showTooltip(event, title, ...(lines.length > 0 ? lines : [quiet]), ...marks);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!this.answer || !direction || event.altKey) return;
    event.preventDefault();
    const { step } = this.answer;
    const chosen = viewSpan("window");
    let [start, end] = chosen ?? [this.range[1] - step, this.range[1]];
    if (chosen) start += direction * step;
    if (chosen && !event.shiftKey) end += direction * step;
    if (start < this.range[0] || end > this.range[1] || start >= end) return;
    this.choose("window", [start, end], Boolean(chosen));
  }

  draw() {
    const { context, width, height } = freshContext(this.canvas);
    const { answer } = this;
    if (!answer) return;
    const floor = height - AXIS_HEIGHT;
    const sums = answer.recorded.map((_, i) =>
      answer.series.reduce((sum, { rates }) => sum + (rates[i] ?? 0), 0),
    );
    const ceiling = roundUp(Math.max(...sums, 0));
    context.font = context.font.replace("12px", "11px");
    this.drawAxes(context, width, floor, ceiling);
    context.save();
    context.beginPath();
    context.rect(AXIS_WIDTH, 0, width, floor);
    context.clip();
    const bars = recordedBars(answer);
    this.drawGaps(context, bars, floor);
    bars.forEach(({ bucket, from, to }) => {
      const left = Math.round(this.xOf(from));
      const size = Math.round(this.xOf(to)) - left;
      let y = floor;
      answer.series.forEach(({ rates }, series) => {
        const tall = ((rates[bucket] ?? 0) / ceiling) * (floor - PLOT_TOP);
        context.fillStyle = this.colours[series];
        context.fillRect(left, (y -= tall), size > 5 ? size - 1 : size || 1, tall);
      });
    });
    this.drawMarks(context, answer, bars);
    this.drawChoices(context, width, floor);
    context.restore();
  }

  /**
   * Triangles above the bars, side by side where a bar has both.
   * @param {CanvasRenderingContext2D} context
   * @param {TimelineAnswer} answer
   * @param {{bucket: number, from: number, to: number}[]} bars
   */
  drawMarks(context, answer, bars) {
    for (const { bucket, from, to } of bars) {
      const marks = MARKS.filter(({ kind }) => answer[kind][bucket] >= LEAST_MARKED_SECONDS);
      marks.forEach(({ kind, colour }, i) => {
        const x = this.xOf((from + to) / 2) + 8 * (i - (marks.length - 1) / 2);
        const [tip, foot] = kind === "burst" ? [3, 10] : [10, 3];
        context.fillStyle = themeColour(colour);
        context.beginPath();
        context.moveTo(x, tip);
        context.lineTo(x + 4, foot);
        context.lineTo(x - 4, foot);
        context.fill();
      });
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number} width
   * @param {number} floor
   * @param {number} ceiling
   */
  drawAxes(context, width, floor, ceiling) {
    const [line, muted] = ["line", "muted"].map(themeColour);
    context.textAlign = "right";
    for (const share of [0, 0.5, 1]) {
      const y = Math.round(floor - share * (floor - PLOT_TOP));
      context.fillStyle = line;
      context.fillRect(AXIS_WIDTH, y, width, 1);
      context.fillStyle = muted;
      context.fillText(formatNumber(share * ceiling), AXIS_WIDTH - 6, y);
    }
    const [start, end] = this.range;
    const tick = TICK_SECONDS.find((step) => (step / (end - start)) * width > 90) ?? end - start;
    const zone = new Date(start * 1000).getTimezoneOffset() * 60;
    context.textAlign = "center";
    for (let time = Math.ceil((start - zone) / tick) * tick + zone; time < end; time += tick) {
      const clock = formatClock(time);
      const isDay = tick >= DAY_SECONDS || clock === "00:00:00";
      const label = isDay ? formatDay(time) : clock.slice(0, tick < 60 ? 8 : 5);
      context.fillRect(Math.round(this.xOf(time)), floor, 1, 4);
      if (this.xOf(time) < width - 30) context.fillText(label, this.xOf(time), floor + 12);
    }
  }

  /**
   * Time that was not recorded is hatched, so that it cannot be taken for idleness.
   * @param {CanvasRenderingContext2D} context
   * @param {{from: number, to: number}[]} bars
   * @param {number} floor
   */
  drawGaps(context, bars, floor) {
    context.strokeStyle = themeColour("line");
    context.fillStyle = themeColour("muted");

    let reached = this.range[0];
    for (const { from, to } of [...bars, { from: this.range[1], to: this.range[1] }]) {
      const [left, right] = [this.xOf(reached), this.xOf(from)];
      reached = Math.max(reached, to);
      if (right - left < 0.5) continue;
      context.save();
      context.beginPath();
      context.rect(left, PLOT_TOP, right - left, floor - PLOT_TOP);
      context.clip();
      context.beginPath();
      for (let x = left - floor; x < right; x += 8) {
        context.moveTo(x, floor);
        context.lineTo(x + floor, 0);
      }
      context.stroke();
      context.restore();
      if (right - left > 90) context.fillText("not recorded", (left + right) / 2, floor * 0.35);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {number} width
   * @param {number} floor
   */
  drawChoices(context, width, floor) {
    const choices = /** @type {const} */ (["base", "window"]).flatMap((which) => {
      const span = this.drag?.which === which ? this.snap(this.drag) : viewSpan(which);
      return span ? [{ which, left: this.xOf(span[0]), right: this.xOf(span[1]) }] : [];
    });
    if (choices.length === 0) return;
    context.fillStyle = themeColour("veil");
    let veiled = 0;
    for (const { left, right } of choices.toSorted((a, b) => a.left - b.left)) {
      if (left > veiled) context.fillRect(veiled, 0, left - veiled, floor);
      veiled = Math.max(veiled, right);
    }
    context.fillRect(veiled, 0, width - veiled, floor);
    context.lineWidth = 2;
    for (const { which, left, right } of choices) {
      context.strokeStyle = context.fillStyle = themeColour(which === "base" ? "muted" : "accent");
      context.setLineDash(which === "base" ? [4, 3] : []);
      context.strokeRect(left + 1, 1, Math.max(right - left - 3, 1), floor - 2);
      if (which === "base" && right - left > 56)
        context.fillText("baseline", (left + right) / 2, 12);
    }
  }
}
