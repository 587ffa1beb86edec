/** The filter box, its suggestions, and the filters in force. */
/** @import {Envelope} from "./types.js" */
import { ask, windowPairs } from "./api.js";
import { button, byId, element, field } from "./dom.js";
import { FILTERS, changeView, toggleFilter, viewPairs } from "./view.js";

const MAX_SUGGESTIONS = 12;

/** @type {Record<string, string[]>} */
let knownValues = {};
/** @type {[string, string][]} */
let suggestions = [];
let suggestionAt = 0;

/** @param {string} key */
function filterLabel(key) {
  return key === "comm" ? "program" : key;
}

/**
 * What was typed, as "value" or "field: value".
 * @returns {[string | undefined, string]}
 */
function typedFilter() {
  const typed = field("filter").value.trim();
  const [, word, rest] = /^([\w-]+)\s*[:=]\s*(.*)$/.exec(typed) ?? [];
  const key = FILTERS.find((name) => [name, filterLabel(name)].includes(word?.toLowerCase()));
  return key ? [key, rest] : [undefined, typed];
}

function findSuggestions() {
  const [key, text] = typedFilter();
  const each = key ? MAX_SUGGESTIONS : text ? 4 : 3;
  /** @type {[string, string][]} */
  const found = [];
  for (const name of key ? [key] : FILTERS.filter((other) => text || other !== "build-id")) {
    const values = (knownValues[name] ?? []).map(String);
    const matching = values.filter((value) => value.toLowerCase().includes(text.toLowerCase()));
    for (const value of matching.slice(0, each)) found.push([name, value]);
  }
  suggestions = found.slice(0, MAX_SUGGESTIONS);
  for (const name of key ? [key] : ["comm", "function"]) {
    const offered = found.some(([other, value]) => other === name && value === text);
    if (text && !offered) suggestions.push([name, text]);
  }
  suggestionAt = Math.max(
    0,
    suggestions.findIndex(([, value]) => key && value === text),
  );
}

/** @param {[string, string]} suggestion */
function acceptSuggestion([key, value]) {
  field("filter").value = "";
  field("filter").blur();
  toggleFilter(key, value);
}

function showSuggestions() {
  const open = document.activeElement === field("filter") && suggestions.length > 0;
  const options = suggestions.map((suggestion, i) => {
    const [key, value] = suggestion;
    const option = element(
      "li",
      "",
      element("span", "muted", filterLabel(key)),
      element("span", "clip", value),
    );
    option.id = `suggestion-${i}`;
    option.role = "option";
    option.ariaSelected = String(i === suggestionAt);
    option.onpointerdown = (event) => {
      event.preventDefault();
      acceptSuggestion(suggestion);
    };
    return option;
  });
  byId("suggestions").replaceChildren(...options);
  byId("suggestions").hidden = !open;
  field("filter").ariaExpanded = String(open);
  field("filter").setAttribute("aria-activedescendant", `suggestion-${suggestionAt}`);
}

export function connectFilters() {
  const input = field("filter");
  const suggest = () => {
    findSuggestions();
    showSuggestions();
  };
  input.oninput = suggest;
  input.onblur = showSuggestions;
  input.onfocus = async () => {
    suggest();
    // Suggestions are a convenience: whatever is typed works without them.
    knownValues = (await ask("values", windowPairs()).catch(() => ({ values: {} }))).values;
    suggest();
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (suggestions.length === 0) return;
    if (event.key === "Enter") acceptSuggestion(suggestions[suggestionAt]);
    if (!step) return;
    event.preventDefault();
    suggestionAt = (suggestionAt + step + suggestions.length) % suggestions.length;
    showSuggestions();
  };
  field("event").onchange = () => changeView({ event: field("event").value });
}

export function showFilters() {
  const chips = viewPairs(...FILTERS).map(([key, value]) => {
    const parts = [element("span", "muted", filterLabel(key)), element("span", "clip", value), "×"];
    const chip = button("chip", () => toggleFilter(key, value), ...parts);
    chip.title = "Remove this filter";
    return chip;
  });
  byId("chips").replaceChildren(...chips);
}

/** @param {Envelope} answer */
export function showEvents({ events, event }) {
  byId("event").hidden = events.length < 2;
  byId("event").replaceChildren(
    ...events.map((name) => new Option(name, name, false, name === event)),
  );
}
