/** Colours, for the light and the dark theme. */

/** @type {Record<string, {label: string, hue: number, spread: number, saturation: number}>} */
export const KINDS = {
  process: { label: "Program", hue: 222, spread: 0, saturation: 28 },
  native: { label: "Native", hue: 16, spread: 32, saturation: 88 },
  kernel: { label: "Kernel", hue: 188, spread: 24, saturation: 66 },
  jit: { label: "JIT-compiled", hue: 96, spread: 44, saturation: 52 },
  interpreted: { label: "Interpreted", hue: 256, spread: 34, saturation: 68 },
  unnamed: { label: "Unnamed", hue: 36, spread: 0, saturation: 10 },
  truncated: { label: "Cut short", hue: 345, spread: 0, saturation: 50 },
};

const SERIES_COLOURS = [
  "#4e79d9",
  "#f28e2b",
  "#3aa981",
  "#e0575b",
  "#9b72cf",
  "#45b5d1",
  "#d9b529",
  "#e377b4",
];
const OTHER_SERIES_COLOUR = "#9aa3b2";

/** @type {Map<string, string>} */
let seriesColours = new Map();

let themeName = "light";

export function isDark() {
  return themeName === "dark";
}

/** @param {string} name "light" or "dark". */
export function setTheme(name) {
  document.documentElement.dataset.theme = themeName = name;
}

/** @param {string} name A custom property of base.css, without its dashes. */
export function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** @param {string} text */
export function hashText(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}

/** Few, because a canvas is slow to take a colour that it has not seen lately. */
const SHADES = 14;
/** @type {Record<string, string[]>} */
const palettes = {};

/** @param {(typeof KINDS)[string]} kind */
function makePalette({ hue, spread, saturation }) {
  return Array.from({ length: SHADES }, (_, i) => {
    const [shade, light] = [hue + (spread * i) / SHADES, 4 * (i % 3)];
    return isDark()
      ? `hsl(${shade} ${saturation * 0.68}% ${29 + light}%)`
      : `hsl(${shade} ${saturation}% ${70 + light}%)`;
  });
}

/**
 * The kind picks the family and the name the shade, so a function always looks the same. A program
 * has its colour from the timeline.
 * @param {string} kind
 * @param {string} [name]
 */
export function kindColour(kind, name) {
  const onTimeline = kind === "process" && seriesColours.get(name ?? "");
  if (onTimeline) return `${onTimeline}88`;
  const shades = (palettes[`${isDark()} ${kind}`] ??= makePalette(KINDS[kind] ?? KINDS.native));
  return shades[name === undefined ? SHADES / 2 : hashText(name) % SHADES];
}

/**
 * Red for more and blue for less, which people who confuse red and green can tell apart.
 * @param {number} now
 * @param {number} before
 */
export function changeColour(now, before) {
  const change = (now - before) / (Math.max(now, before) || 1);
  const strength = Math.min(1, Math.floor(Math.abs(change) * 12) / 10);
  const hue = change > 0 && strength > 0 ? 4 : 214;
  return isDark()
    ? `hsl(${hue} ${6 + 56 * strength}% ${28 + 14 * strength}%)`
    : `hsl(${hue} ${10 + 76 * strength}% ${88 - 19 * strength}%)`;
}

/**
 * A series keeps its colour from one answer to the next.
 * @param {string[]} names
 */
export function colourSeries(names) {
  const kept = new Map([...seriesColours].filter(([name]) => names.includes(name)));
  const free = SERIES_COLOURS.filter((colour) => ![...kept.values()].includes(colour));
  for (const name of names) {
    if (!kept.has(name))
      kept.set(name, (name !== "(other)" && free.shift()) || OTHER_SERIES_COLOUR);
  }
  seriesColours = kept;
  return names.map((name) => kept.get(name) ?? OTHER_SERIES_COLOUR);
}
