/** The download menu. A plain link could not carry the session, so the page fetches the file. */
/** @import {Pairs} from "./types.js" */
import { basePairs, call, filterPairs, inThisView, windowPairs } from "./api.js";
import { button, byId, element, messageOf, toast } from "./dom.js";

const DOWNLOADS = [
  {
    format: "html",
    suffix: "html",
    label: "This page",
    about: "interactive, one file",
    command: "flame",
    compares: true,
  },
  {
    format: "svg",
    suffix: "svg",
    label: "Flame graph",
    about: "SVG",
    command: "flame",
    compares: true,
  },
  { format: "csv", suffix: "csv", label: "Table", about: "CSV", command: "top", compares: true },
  {
    format: "pprof",
    suffix: "pprof",
    label: "pprof",
    about: "for go tool pprof",
    command: "export",
  },
  {
    format: "speedscope",
    suffix: "speedscope.json",
    label: "speedscope",
    about: "JSON",
    command: "export",
  },
  { format: "folded", suffix: "folded", label: "Folded stacks", about: "text", command: "export" },
];

/** @param {(typeof DOWNLOADS)[number]} kind */
async function download({ format, suffix, command, compares }) {
  byId("downloads").hidePopover();
  const base = compares ? basePairs() : [];
  /** @type {Pairs} */
  const pairs = [...windowPairs(), ...base, ...filterPairs(), ["format", format]];
  if (command === "top") pairs.push(["limit", "0"]);
  const reply = await call(base.length > 0 ? "diff" : command, inThisView(pairs));
  const link = element("a", "");
  link.href = URL.createObjectURL(await reply.blob());
  link.download = `profile.${suffix}`;
  link.click();
  URL.revokeObjectURL(link.href);
}

export function connectDownloads() {
  const items = DOWNLOADS.map((kind) => {
    const start = () => download(kind).catch((error) => toast(messageOf(error)));
    const item = button("", start, kind.label, element("span", "muted", kind.about));
    item.id = `download-${kind.format}`;
    return item;
  });
  byId("downloads").replaceChildren(...items);
}
