// Zoom and search in a flame graph's SVG file. Its boxes come in order, each before its callees.
"use strict";
(() => {
  const MARGIN = 10;
  const SPAN = 1180;
  const LETTER_WIDTH = 7.25;

  /** @param {string} id */
  const element = (id) => /** @type {Element} */ (document.getElementById(id));

  const boxes = Array.from(element("frames").children, (group) => {
    const [title, rect, text] = Array.from(group.children);
    const details = title.textContent ?? "";
    return {
      group,
      rect,
      text,
      details,
      name: details.slice(0, details.lastIndexOf(" (")),
      depth: Number(group.getAttribute("data-depth")),
      x: Number(rect.getAttribute("x")),
      width: Number(rect.getAttribute("width")),
    };
  });

  /**
   * @param {{rect: Element, text: Element, name: string}} box
   * @param {number} x
   * @param {number} width
   */
  function place(box, x, width) {
    const room = Math.floor((width - 4) / LETTER_WIDTH);
    box.rect.setAttribute("x", String(x));
    box.rect.setAttribute("width", String(width));
    box.text.setAttribute("x", String(x + 3));
    box.text.textContent =
      box.name.length <= room ? box.name : room < 3 ? "" : box.name.slice(0, room - 1) + "\u2026";
  }

  /** @param {number} index */
  function zoom(index) {
    const focus = boxes[index];
    const scale = SPAN / focus.width;
    let end = index + 1;
    while (end < boxes.length && boxes[end].depth > focus.depth) end++;
    let callerDepth = focus.depth - 1;
    for (let i = boxes.length - 1; i >= 0; i--) {
      const box = boxes[i];
      const inside = i >= index && i < end;
      const caller = i < index && box.depth === callerDepth;
      if (inside) place(box, MARGIN + (box.x - focus.x) * scale, box.width * scale);
      if (caller) {
        place(box, MARGIN, SPAN);
        callerDepth--;
      }
      box.group.classList.toggle("caller", caller);
      box.group.classList.toggle("hidden", !inside && !caller);
    }
    element("reset").classList.toggle("hidden", index === 0);
  }

  /** @param {string} typed A regular expression, or else plain text. */
  function search(typed) {
    let pattern;
    try {
      pattern = new RegExp(typed, "i");
    } catch {
      pattern = { test: (/** @type {string} */ name) => name.includes(typed) };
    }
    let found = 0;
    let countedDepth = Infinity;
    for (const box of boxes) {
      const matches = typed !== "" && box.depth > 0 && pattern.test(box.name);
      box.group.classList.toggle("found", matches);
      if (box.depth <= countedDepth) countedDepth = Infinity;
      if (matches && countedDepth === Infinity) {
        found += box.width;
        countedDepth = box.depth;
      }
    }
    element("search").textContent = typed
      ? `Matched ${((100 * found) / SPAN).toFixed(1)}%`
      : "Search";
  }

  const ask = () => search(prompt("Search for functions (a regular expression)") ?? "");
  const indexes = new Map(boxes.map((box, index) => [box.group, index]));
  /** @param {Event} event */
  const indexOf = (event) =>
    indexes.get(/** @type {Element} */ (/** @type {Element} */ (event.target).parentNode)) ?? 0;

  element("frames").addEventListener("click", (event) => zoom(indexOf(event)));
  element("frames").addEventListener("mouseover", (event) => {
    element("details").textContent = boxes[indexOf(event)].details;
  });
  element("reset").addEventListener("click", () => zoom(0));
  element("search").addEventListener("click", ask);
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && boxes.length > 0) {
      zoom(0);
      search("");
    } else if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      ask();
    }
  });
})();
