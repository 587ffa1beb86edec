/** The snapshot dialog. The server keeps the recording, and the page then asks about that. */
import { call } from "./api.js";
import { byId, dialog, field, messageOf, toast } from "./dom.js";
import { formatNumber } from "./format.js";
import { goToView, viewValue } from "./view.js";

/** @type {{id: string, request: AbortController} | null} */
let runningSnapshot = null;

async function openSnapshotDialog() {
  byId("snapshot-problem").textContent = "";
  dialog("snapshot-dialog").showModal();
  const reply = await call("ps", [
    ["since", "1m"],
    ["limit", "50"],
  ]);
  /** @type {{pid: number, comm: string, rate: number}[]} */
  const rows = (await reply.json()).rows.filter((/** @type {{pid: number}} */ row) => row.pid > 0);
  const options = rows.map(
    ({ pid, comm, rate }) => new Option(`${comm}, ${formatNumber(rate)} CPUs`, String(pid)),
  );
  byId("snapshot-processes").replaceChildren(...options);
  const likely = rows.find(({ comm }) => comm === viewValue("comm")) ?? rows[0];
  field("snapshot-pid").value ||= viewValue("pid") || String(likely?.pid ?? "");
  nameSnapshotTarget();
}

function nameSnapshotTarget() {
  const options = [...byId("snapshot-processes").querySelectorAll("option")];
  const chosen = options.find(({ value }) => value === field("snapshot-pid").value.trim());
  byId("snapshot-target").textContent = chosen?.text ?? "";
}

/** @param {boolean} running */
function showSnapshotRunning(running) {
  byId("snapshot-running").hidden = !running;
  byId("snapshot-start").hidden = running;
  field("snapshot-settings").disabled = running;
}

async function takeSnapshot() {
  const { id, request } = (runningSnapshot = {
    id: String(Math.random()),
    request: new AbortController(),
  });
  const keys = ["pid", "duration", "frequency", "event"];
  const settings = keys.map(
    (key) => /** @type {[string, string]} */ ([key, field(`snapshot-${key}`).value.trim()]),
  );
  const seconds = Number(field("snapshot-duration").value);
  const began = performance.now();
  const showProgress = () => {
    const left = seconds - (performance.now() - began) / 1000;
    field("snapshot-progress").value = String(1 - left / seconds);
    byId("snapshot-left").textContent =
      left > 0 ? `${Math.ceil(left)} s left` : "Naming functions…";
  };
  const ticker = setInterval(showProgress, 100);
  showProgress();
  showSnapshotRunning(true);
  byId("snapshot-problem").textContent = "";
  try {
    const options = { method: "POST", signal: request.signal };
    const reply = await call("snapshot", [...settings, ["id", id], ["keep", "true"]], options);
    const { recording, notes } = await reply.json();
    dialog("snapshot-dialog").close();
    goToView(new URLSearchParams({ recording }));
    if (notes.length > 0) toast(notes.join(" "));
  } catch (error) {
    if (!request.signal.aborted) throw error;
  } finally {
    clearInterval(ticker);
    showSnapshotRunning(false);
    runningSnapshot = null;
  }
}

export function connectSnapshots() {
  /** @param {unknown} error */
  const showProblem = (error) => (byId("snapshot-problem").textContent = messageOf(error));
  byId("snapshot").onclick = () => openSnapshotDialog().catch(showProblem);
  field("snapshot-pid").oninput = nameSnapshotTarget;
  byId("snapshot-form").onsubmit = (event) => {
    event.preventDefault();
    if (!runningSnapshot) takeSnapshot().catch(showProblem);
  };
  byId("snapshot-stop").onclick = () =>
    call("snapshot/stop", [["id", runningSnapshot?.id ?? ""]], { method: "POST" }).catch(
      showProblem,
    );
  dialog("snapshot-dialog").onclose = () => runningSnapshot?.request.abort();
  byId("leave-snapshot").onclick = () => goToView(new URLSearchParams());
}
