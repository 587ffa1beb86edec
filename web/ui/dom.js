/** Making elements. Text only ever goes in as text nodes, so no name can become markup. */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id An input or a select. */
export function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @param {string} id */
export function dialog(id) {
  return /** @type {HTMLDialogElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {() => void} action
 * @param {(Node | string)[]} children
 */
export function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.type = "button";
  made.onclick = action;
  return made;
}

/** @param {string} colour */
export function swatch(colour) {
  const made = element("i", "swatch");
  made.style.background = colour;
  return made;
}

/**
 * Matches a canvas to its size on the screen, and clears it.
 * @param {HTMLCanvasElement} canvas
 */
export function freshContext(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across) canvas.width = across;
  if (canvas.height !== down) canvas.height = down;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = '12px system-ui, "DejaVu Sans", sans-serif';
  context.textBaseline = "middle";
  context.textAlign = "left";
  return { context, width, height };
}

/**
 * @param {{clientX: number, clientY: number}} at
 * @param {(Node | string)[]} content
 */
export function showTooltip(at, ...content) {
  const tip = byId("tooltip");
  tip.replaceChildren(...content);
  tip.hidden = false;
  const left = Math.min(at.clientX + 14, innerWidth - tip.offsetWidth - 8);
  const below = at.clientY + 18;
  const top = below + tip.offsetHeight > innerHeight ? at.clientY - tip.offsetHeight - 10 : below;
  tip.style.transform = `translate(${Math.max(left, 0)}px, ${Math.max(top, 0)}px)`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

/**
 * A line of a tooltip: a label, and a figure at the right.
 * @param {string} figure
 * @param {(Node | string)[]} label
 */
export function figureLine(figure, ...label) {
  return element("div", "figure-line", element("span", "", ...label), element("b", "", figure));
}

/** @param {unknown} error */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^(?!prof[dc])[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}

/**
 * A passing message at the foot of the window.
 * @param {string} text
 */
export function toast(text) {
  const note = element("div", "toast", text);
  byId("toasts").replaceChildren(note);
  setTimeout(() => note.remove(), 8000);
}
