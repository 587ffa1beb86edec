/** Where answers come from: the server, or the saved document itself. */
/** @import {Embedded, Pairs} from "./types.js" */
import { byId } from "./dom.js";
import { FILTERS, viewPairs, viewValue } from "./view.js";

/** @type {Embedded} */
export const embedded = JSON.parse(byId("embedded").textContent ?? "{}");

const SESSION_KEY = "profd-session";
const DEFAULT_RANGE = "15m";

export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if the server could not be reached.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @type {{state: string, host?: string, file?: string, frequency?: number}} */
export const serverStatus = { state: "file" };

/** @param {string} session */
export function keepSession(session) {
  localStorage.setItem(SESSION_KEY, session);
}

/**
 * @param {string} command
 * @param {Pairs} pairs
 * @param {{method?: string, signal?: AbortSignal, secret?: string}} [options]
 */
export async function call(command, pairs, { method, signal, secret } = {}) {
  const headers = new Headers({ "Profd-Page": "1" });
  const bearer = secret ?? localStorage.getItem(SESSION_KEY);
  if (bearer) headers.set("Authorization", `Bearer ${bearer}`);
  // Relative, for proxies that add a prefix; and without the password that a typed URL may have.
  const url = new URL(`api/v1/${command}`, location.origin + location.pathname);
  url.search = new URLSearchParams(pairs).toString();
  const reply = await fetch(url, { method, signal, headers }).catch(() => {
    throw new Refusal("profd does not answer. Is it still running?", 0);
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(body.error ?? `${reply.status} ${reply.statusText}`, reply.status);
}

/**
 * A query's parameters with those that every query of this view has.
 * @param {Pairs} pairs
 * @returns {Pairs}
 */
export function inThisView(pairs) {
  return [
    ...pairs,
    ...viewPairs("recording"),
    ["tz", Intl.DateTimeFormat().resolvedOptions().timeZone],
  ];
}

/**
 * @param {string} command
 * @param {Pairs} pairs
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(command, pairs, signal) {
  return (await call(command, inThisView([...pairs, ["format", "json"]]), { signal })).json();
}

export function isLive() {
  return serverStatus.state !== "file" && !viewValue("recording");
}

/** The start of the timeline, as typed. Empty for all of a file. */
export function rangeStart() {
  return viewValue("from") || (isLive() ? DEFAULT_RANGE : "");
}

/** @returns {Pairs} */
export function rangePairs() {
  const start = rangeStart();
  // A copy of a history would otherwise default to the last five minutes.
  if (!start) return [["since", "@0"]];
  return [
    ["since", start],
    ["until", viewValue("to") || "now"],
  ];
}

export function windowPairs() {
  const chosen = viewPairs("since", "until");
  return chosen.length > 0 ? chosen : rangePairs();
}

export function filterPairs() {
  return viewPairs(...FILTERS, "event");
}

export function basePairs() {
  return viewPairs("base-since", "base-until");
}
