/** The controls that choose the timeline's range, the window and the baseline. */
/** @import {Pairs, Span} from "./types.js" */
/** @import {Timeline} from "./timeline.js" */
import { ask, basePairs, isLive, rangeStart } from "./api.js";
import { byId, field, messageOf, toast } from "./dom.js";
import { spanOf } from "./format.js";
import { changeView, spanChanges, viewSpan, viewValue } from "./view.js";

const NO_WINDOWS = { ...spanChanges("window", null), ...spanChanges("base", null) };

/** @param {string} from */
export function showLatest(from) {
  changeView({ ...NO_WINDOWS, from, to: "" });
}

/**
 * The span grown on both sides, but not into the future.
 * @param {Span} span
 * @param {number} margin
 * @returns {Span}
 */
function widen([start, end], margin) {
  return [start - margin, Math.max(end, Math.min(end + margin, Date.now() / 1000))];
}

/**
 * Takes "2h", "14:00" (that minute) or "9:00 to 9:30". The server reads the times, as for profctl.
 * @param {string} typed
 */
async function goToTime(typed) {
  const [since, until] = typed
    .replace(/^last\s+/i, "")
    .split(/\s+(?:to|until|-|–)\s+|\s*(?:\.\.|–)\s*/i);
  const isAge = !until && /^[\d.]+\s*[smhdw][a-z\d]*$/i.test(since);
  /** @type {Pairs} */
  const pairs = until
    ? [
        ["since", since],
        ["until", until],
      ]
    : [[isAge ? "since" : "at", since]];
  const span = spanOf((await ask("ps", [...pairs, ["limit", "1"]])).asked);
  if (isAge) return showLatest(since);
  const range = widen(span, Math.max(span[1] - span[0], 600));
  changeView({ ...NO_WINDOWS, ...spanChanges("range", range), ...spanChanges("window", span) });
}

/**
 * Compares the window with the time just before it. With no window, compares the range's halves.
 * @param {Timeline} timeline
 */
export function toggleComparison(timeline) {
  if (basePairs().length > 0) return changeView(spanChanges("base", null));
  if (!timeline.answer) return;
  const [first, last] = timeline.range;
  const [start, end] = viewSpan("window") ?? timeline.snap({ from: (first + last) / 2, to: last });
  const before = start - (end - start);
  changeView({
    ...spanChanges("range", [Math.min(first, before), last]),
    ...spanChanges("window", [start, end]),
    ...spanChanges("base", [before, start]),
  });
}

/** @param {Timeline} timeline */
export function connectWindowControls(timeline) {
  field("range").onchange = () => showLatest(field("range").value);
  byId("time-form").onsubmit = (event) => {
    event.preventDefault();
    const typed = field("time").value.trim();
    if (typed) goToTime(typed).catch((error) => toast(messageOf(error)));
  };
  field("by").onchange = () => changeView({ by: field("by").value.replace(/^comm$/, "") });
  byId("compare").onclick = () => toggleComparison(timeline);
  byId("clear-window").onclick = () => changeView(NO_WINDOWS);

  const length = () => timeline.range[1] - timeline.range[0];
  /** @param {Span} span */
  const setRange = (span) => timeline.answer && changeView(spanChanges("range", span));
  /** @param {number} shift */
  const pan = (shift) => setRange([timeline.range[0] + shift, timeline.range[1] + shift]);
  byId("earlier").onclick = () => pan(-length() / 2);
  byId("later").onclick = () =>
    pan(Math.max(0, Math.min(length() / 2, Date.now() / 1000 - timeline.range[1])));
  byId("wider").onclick = () => setRange(widen(timeline.range, length()));
  byId("closer").onclick = () => {
    const chosen = viewSpan("window");
    const [start, end] = timeline.range;
    if (chosen) setRange(widen(chosen, (chosen[1] - chosen[0]) / 2));
    else if (length() > 30) setRange([start + length() / 4, end - length() / 4]);
  };
}

export function showWindowControls() {
  const range = field("range");
  range.value = viewValue("to") ? "custom" : rangeStart();
  if (!range.value && rangeStart()) range.value = "custom";
  byId("range-all").hidden = isLive();
  field("by").value = viewValue("by") || "comm";
  byId("compare").ariaPressed = String(basePairs().length > 0);
  byId("clear-window").hidden = !viewValue("since") && basePairs().length === 0;
}
