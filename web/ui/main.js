/** Starts the page, and keeps it in step with the URL. */
/** @import {FlameAnswer, Pairs, TimelineAnswer} from "./types.js" */
import {
  Refusal,
  ask,
  basePairs,
  call,
  embedded,
  filterPairs,
  isLive,
  rangePairs,
  serverStatus,
  windowPairs,
} from "./api.js";
import { isDark } from "./colours.js";
import { connectCoverage } from "./coverage.js";
import { button, byId, element, messageOf } from "./dom.js";
import { connectDownloads } from "./downloads.js";
import { connectFilters, showEvents, showFilters } from "./filters.js";
import { rateUnit } from "./format.js";
import { connectKeys, connectTheme } from "./keys.js";
import { acceptLogin, showLogin } from "./login.js";
import { ProfilePanes } from "./profile.js";
import { remembering } from "./remember.js";
import { connectSnapshots } from "./snapshot.js";
import { Timeline } from "./timeline.js";
import {
  FILTERS,
  changeView,
  followView,
  goToView,
  viewPairs,
  viewSpan,
  viewValue,
} from "./view.js";
import { connectWindowControls, showLatest, showWindowControls } from "./windows.js";

const timeline = new Timeline();
const panes = new ProfilePanes();

/**
 * @param {string} title
 * @param {string} text
 * @param {HTMLElement[]} actions
 */
function showNotice(title, text, ...actions) {
  panes.show(null);
  byId("notice").hidden = false;
  byId("notice").replaceChildren(
    element("h2", "", title),
    element("p", "", messageOf(text)),
    element("div", "row", ...actions),
  );
}

/** @param {unknown} error */
function showFailure(error) {
  if (error instanceof Refusal && error.status === 401) return showLogin();
  const restart = button("", () => goToView(new URLSearchParams()), "Start over");
  showNotice(
    "That did not work",
    messageOf(error),
    button("primary", refresh, "Try again"),
    restart,
  );
}

/** @param {FlameAnswer} answer */
function showAnswer(answer) {
  showEvents(answer);
  if (!answer.empty) {
    byId("notice").hidden = true;
    return panes.show(answer);
  }
  const actions = [];
  if (viewPairs(...FILTERS).length > 0 && answer.window.recorded_seconds > 0) {
    const none = Object.fromEntries(FILTERS.map((key) => [key, ""]));
    actions.push(button("primary", () => changeView(none), "Remove the filters"));
  }
  if (viewValue("from") || viewValue("since")) {
    actions.push(
      button("", () => showLatest(""), isLive() ? "Show the latest" : "Show everything"),
    );
  }
  if (isLive()) actions.push(button("", refresh, "Refresh"));
  showNotice("No samples here", answer.empty.replace(/^No samples: /, ""), ...actions);
}

/** @param {TimelineAnswer | null} answer */
function showTimeline(answer) {
  const measure = answer && answer.event !== "cpu-clock" && answer.event;
  byId("timeline-title").textContent = measure ? `${measure} (${rateUnit(answer)})` : "CPUs used";
  timeline.show(answer);
  panes.graph.draw();
}

/** Keeps one part of the page showing the answer to its latest question. */
class Feed {
  question = "";
  request = new AbortController();

  /**
   * @param {string} id The element that is marked busy meanwhile.
   * @param {(answer: any) => void} show
   * @param {(error: unknown) => void} fail
   */
  constructor(id, show, fail) {
    this.part = byId(id);
    this.show = show;
    this.fail = fail;
  }

  /**
   * @param {string} command
   * @param {Pairs} pairs
   */
  async follow(command, pairs) {
    const question = JSON.stringify([command, pairs, viewValue("recording")]);
    if (question === this.question) return;
    this.question = question;
    this.request.abort();
    const { signal } = (this.request = new AbortController());
    this.part.ariaBusy = "true";
    try {
      const answer = await ask(command, pairs, signal);
      if (!signal.aborted) this.show(answer);
    } catch (error) {
      if (!signal.aborted) this.fail(error);
    }
    if (!signal.aborted) this.part.ariaBusy = "false";
  }
}

const timelineFeed = new Feed("timeline-card", showTimeline, (error) => {
  showTimeline(null);
  byId("legend").textContent = messageOf(error);
});
const profileFeed = new Feed("profile", showAnswer, showFailure);

const drawTimeline = remembering((/** @type {string} */ _state) => timeline.draw());

function redraw() {
  if (byId("profile").ariaBusy !== "true") panes.show();
  drawTimeline(JSON.stringify([isDark(), viewSpan("window"), viewSpan("base")]));
}

function followServer() {
  timelineFeed.follow("timeline", [
    ...rangePairs(),
    ...filterPairs(),
    ...viewPairs("by"),
    ["points", "240"],
  ]);
  const chosen = [...windowPairs(), ...filterPairs()];
  if (basePairs().length > 0)
    profileFeed.follow("diff", [...chosen, ...basePairs(), ["flame", "true"]]);
  else profileFeed.follow("flame", chosen);
  redraw();
  showWindowControls();
  showFilters();
  byId("snapshot").hidden = serverStatus.state === "file";
  byId("snapshot-banner").hidden = !viewValue("recording");
}

/** @param {string} name */
function showSource(name) {
  byId("source").textContent = name;
  document.title = `${name} · profd`;
}

async function refresh() {
  try {
    Object.assign(serverStatus, await (await call("status", [])).json());
  } catch (error) {
    byId("profile").ariaBusy = "false";
    return showFailure(error);
  }
  const { state, host, file, frequency } = serverStatus;
  showSource(file ?? host ?? "");
  byId("state").hidden = state === "file";
  byId("state").className = `pill ${state === "sampling" ? "good" : "poor"}`;
  byId("state").textContent = state === "sampling" ? `Sampling at ${frequency} Hz` : "Paused";
  timelineFeed.question = profileFeed.question = "";
  followView(followServer);
  followServer();
}

function startServed() {
  acceptLogin();
  connectWindowControls(timeline);
  connectFilters();
  connectSnapshots();
  connectDownloads();
  byId("refresh").onclick = refresh;
  refresh();
}

function startSaved() {
  document.body.classList.add("saved");
  showSource("Saved profile");
  byId("timeline-card").hidden = !embedded.timeline;
  byId("profile").ariaBusy = byId("timeline-card").ariaBusy = "false";
  showTimeline(embedded.timeline ?? null);
  if (embedded.inverted && !location.hash) changeView({ inverted: "1" }, true);
  followView(redraw);
  showAnswer(/** @type {FlameAnswer} */ (embedded.diff ?? embedded.flame));
}

connectTheme(redraw);
connectKeys();
connectCoverage();
if (embedded.served) startServed();
else startSaved();
