/** Figures and times as text. */
/** @import {Envelope, Span} from "./types.js" */

/** Totals come in whole microseconds, so one less its children may miss zero by a few. */
const ROUNDING_DUST = 1e-5;

/** @param {number} value */
export function formatNumber(value) {
  const size = Math.abs(value);
  if (size >= 1e9) return `${(value / 1e9).toFixed(1)}G`;
  if (size >= 1e6) return `${(value / 1e6).toFixed(1)}M`;
  if (size >= 1e4) return `${(value / 1e3).toFixed(1)}k`;
  if (size > 0 && size < 0.01) return size < 0.001 ? "<0.001" : value.toFixed(3);
  return value.toFixed(size >= 100 || size === 0 ? 0 : size >= 10 ? 1 : 2);
}

/** @param {number} share From 0 to 1. */
export function formatShare(share) {
  if (!(share > ROUNDING_DUST)) return "0.0%";
  return share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

/** @param {number} seconds */
export function formatSeconds(seconds) {
  if (seconds < ROUNDING_DUST) return "0 s";
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${Number(seconds.toPrecision(3))} s`;
  if (seconds < 7200) return `${Number((seconds / 60).toPrecision(3))} min`;
  if (seconds < 172800) return `${Number((seconds / 3600).toPrecision(3))} h`;
  return `${Number((seconds / 86400).toPrecision(3))} days`;
}

/**
 * @param {number} amount In the answer's unit.
 * @param {Envelope} answer
 */
export function formatAmount(amount, answer) {
  return answer.unit === "seconds" ? formatSeconds(amount) : formatNumber(amount);
}

/**
 * What one unit for each second of the window is called.
 * @param {Envelope} answer
 */
export function rateUnit(answer) {
  if (answer.unit !== "seconds") return "a second";
  return answer.event === "off-cpu" || answer.event === "wall" ? "threads" : "CPUs";
}

/**
 * @param {number} rate
 * @param {Envelope} answer
 */
export function formatRate(rate, answer) {
  return `${formatNumber(rate)} ${rateUnit(answer)}`;
}

/** @param {number} change */
export function formatChange(change) {
  if (Math.abs(change) < 0.001) return "0";
  return (change > 0 ? "+" : "−") + formatNumber(Math.abs(change));
}

/** @param {number} value */
function twoDigits(value) {
  return String(value).padStart(2, "0");
}

/** @param {number} time */
export function formatDay(time) {
  const date = new Date(time * 1000);
  return `${date.getFullYear()}-${twoDigits(date.getMonth() + 1)}-${twoDigits(date.getDate())}`;
}

/**
 * In the browser's zone, as profctl takes it.
 * @param {number} time
 */
export function formatClock(time) {
  const date = new Date(time * 1000);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":");
}

/** @param {Span} span */
export function formatSpan([start, end]) {
  const [firstDay, lastDay] = [formatDay(start), formatDay(end)];
  const from = firstDay === formatDay(Date.now() / 1000) ? "" : `${firstDay} `;
  const to = lastDay === firstDay ? "" : `${lastDay} `;
  return `${from}${formatClock(start)} – ${to}${formatClock(end)}`;
}

/**
 * @param {{since: string, until: string}} window
 * @returns {Span}
 */
export function spanOf(window) {
  return [Date.parse(window.since) / 1000, Date.parse(window.until) / 1000];
}
