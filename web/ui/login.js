/** Logging in, by a link from `profctl web` or with the token. */
import { call, embedded, keepSession } from "./api.js";
import { byId, field, messageOf } from "./dom.js";

/** Takes the session that a login link brought, and any view that was typed after a "?". */
export function acceptLogin() {
  if (embedded.session) keepSession(embedded.session);
  const typed = new URLSearchParams(location.search);
  typed.delete("login");
  const fragment = location.hash || (typed.size > 0 ? `#${typed}` : "");
  if (location.search) history.replaceState(null, "", location.pathname + fragment);
}

/** The token is traded for a login link, so that the browser never stores it. */
async function logInWithToken() {
  const reply = await call("login", [], { method: "POST", secret: field("token").value.trim() });
  location.replace(new URL((await reply.json()).url).search + location.hash);
}

export function showLogin() {
  byId("app").hidden = true;
  byId("login").hidden = false;
  if (embedded.stale_link) {
    byId("login-problem").textContent = "That link has been used, or is over a minute old.";
  }
  byId("login-form").onsubmit = (event) => {
    event.preventDefault();
    logInWithToken().catch((error) => (byId("login-problem").textContent = messageOf(error)));
  };
  // A link that is opened in another tab logs this one in too, with the view that it was sent.
  addEventListener("storage", () => location.reload());
}
