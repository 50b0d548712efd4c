// Says what became of a change, and keeps the keyboard's place while the view is drawn again.

import { make } from "./make.js";
import { inLocalTime } from "./words.js";

const [main, bar, announced] = ["main", "#done", "#announced"].map((selector) => document.querySelector(selector));
const DOUBLE_CLICK_MS = 600;
let place = null; // of the control that was last used
let [lastClick, saidAt] = [null, 0];

export const redraw = () => dispatchEvent(new Event("changed"));

export function dismiss() {
  if (bar.contains(document.activeElement)) bar.previousElementSibling?.focus();
  bar.replaceChildren();
}

function say(text, kind, undo) {
  const act = (label, onclick) => make("button", { type: "button", onclick }, label);
  const back = undo && act("Undo", () => {
    back.onclick = null;
    undo().then((answer) => done("That has been undone.", { warnings: answer.warnings }), (error) => failed(error.message));
  });
  [bar.className, announced.textContent, saidAt] = [kind, text, performance.now()];
  bar.replaceChildren(make("span", text), make("div.buttons", back, act("OK", dismiss)));
  redraw();
}

/** With warnings it is no plain success, so `doubtful` says what was stored in place of `text`. */
export function done(text, { undo, warnings = [] } = {}, doubtful = text) {
  say(warnings.length ? inLocalTime([doubtful, ...warnings].join(" ")) : text, warnings.length ? "doubtful" : "", undo);
}

export const failed = (cause) => say(`That did not work. ${cause}`, "failed");

const nameOf = (control) => control.name || control.ariaLabel || control.textContent;
const keyed = (within, kind, key) => key && [...within.querySelectorAll(kind)].find((each) => each.dataset.key === key);

function remember({ target }) {
  const control = target.closest?.("button, a, input, select, summary");
  if (!control || !main.contains(control) || bar.contains(control)) return;
  place = { name: nameOf(control), row: control.closest("li")?.dataset.key, section: control.closest("section")?.dataset.key };
}

/** Goes to the same control, or else to its row, or its section. The message's Undo comes next. */
export function refocus() {
  const section = keyed(main, "section", place?.section) || main;
  const within = place?.row ? keyed(section, "li", place.row) : section;
  const controls = [...(within?.querySelectorAll("button, a, input, select, summary") ?? [])].filter((each) => each.checkVisibility() && !bar.contains(each));
  const target = controls.find((each) => nameOf(each) === place?.name) ?? (place?.row && controls[0] || section.querySelector("h1, h2") || main);
  if (!target.matches("button, a, input, select, summary")) target.tabIndex = -1;
  const lost = document.activeElement === document.body || bar.contains(document.activeElement);
  (target.closest("label") ?? target).after(bar);
  if (lost) target.focus({ preventScroll: true });
}

export function forgetPlace() {
  place = null;
  main.after(bar);
}

// The second half of a double click would land on whatever the first one has moved there.
function guard(event) {
  const { clientX: x, clientY: y, timeStamp: at, detail } = event;
  const again = detail && lastClick && Math.hypot(x - lastClick.x, y - lastClick.y) < 10 && saidAt > lastClick.at && at - lastClick.at < DOUBLE_CLICK_MS;
  if (again) {
    event.stopPropagation();
    event.preventDefault();
  } else if (event.type === "click") lastClick = { x, y, at };
}
for (const type of ["mousedown", "click"]) addEventListener(type, guard, true);
for (const type of ["focusin", "click"]) main.addEventListener(type, remember);
