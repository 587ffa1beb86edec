/** How complete a profile is, and what `doctor` advises. */
/** @import {Envelope} from "./types.js" */
import { ask, embedded, filterPairs, windowPairs } from "./api.js";
import { byId, dialog, element, figureLine, messageOf } from "./dom.js";
import { formatShare } from "./format.js";

/** @type {Record<string, number>} The shares above which a flaw is shown without being asked for. */
const NOTABLE_SHARES = { lost: 0.01, "cut short": 0.05, unnamed: 0.1 };

/** @param {Envelope} answer */
export function showCoverage({ coverage, notes }) {
  const { sampled, lost, cut, unnamed } = coverage;
  const flaws = Object.entries({ lost, "cut short": cut, unnamed })
    .filter(([what, share]) => share > NOTABLE_SHARES[what])
    .map(([what, share]) => `${formatShare(share)} ${what}`);
  byId("coverage").className = `pill ${flaws.length > 0 ? "poor" : "good"}`;
  byId("coverage").textContent =
    flaws.length > 0 ? `${flaws.join(", ")}: why?` : `${formatShare(1 - cut)} whole stacks`;
  byId("coverage-figures").replaceChildren(
    figureLine(
      sampled === null ? "not known" : formatShare(sampled),
      "Sampled, of what the kernel counted",
    ),
    figureLine(formatShare(lost), "Samples lost"),
    figureLine(formatShare(cut), "Stacks cut short"),
    figureLine(formatShare(unnamed), "Samples without a function name"),
    ...notes
      .filter((note) => !note.includes("Coverage is poor"))
      .map((note) => element("p", "muted", messageOf(note))),
  );
}

async function adviceParts() {
  /** @type {{findings: {share: number, subject: string, cause: string, remedy?: string, command?: string}[]}} */
  const { findings } = await ask("doctor", [...windowPairs(), ...filterPairs(), ["limit", "5"]]);
  if (findings.length === 0) return [element("p", "good", "There is nothing to mend.")];
  const parts = findings.flatMap(({ share, subject, cause, remedy, command }) => [
    element("h3", "", figureLine(formatShare(share), subject)),
    element("p", "", [cause, remedy].filter(Boolean).map(messageOf).join(" ")),
    ...(command ? [element("pre", "", command)] : []),
  ]);
  const more = "On the machine itself, 'sudo profctl doctor' also names the packages to install.";
  return [...parts, element("p", "muted", more)];
}

export function connectCoverage() {
  byId("coverage").onclick = async () => {
    dialog("coverage-dialog").showModal();
    if (!embedded.served) return;
    byId("advice").replaceChildren(element("p", "muted", "Looking for causes…"));
    const parts = await adviceParts().catch((error) => [element("p", "problem", messageOf(error))]);
    byId("advice").replaceChildren(...parts);
  };
}
