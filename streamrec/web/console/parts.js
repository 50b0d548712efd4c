// The building blocks of every view. Strings only ever become text nodes, never markup.

import { failed } from "./feedback.js";
import { make } from "./make.js";
import { count, inLocalTime, percent } from "./words.js";

export { make };

export const section = (heading, ...children) => make("section", { key: heading }, make("h2", { tabIndex: -1 }, heading), ...children);
export const empty = (text) => make("p.empty", text);
export const note = (text) => text && make("p.note", text);
export const warning = (text) => make("p.warning", inLocalTime(text));
export const figure = (value, name, colour = "") => make("p", make("b", { className: colour }, value), make("span", name));

/** A title, with notes under it. A note that is an element, such as a mark, comes after the others. */
export function about(title, ...notes) {
  const given = notes.flat().filter(Boolean);
  const texts = given.filter((each) => typeof each === "string");
  return make("div.about", make("span.title", { dir: "auto" }, title), make("span.meta", texts.join(" · ")), given.filter((each) => !texts.includes(each)));
}

/** `keyOf` names a row, so that the keyboard's place can be found again. */
export const list = (kind, items, row, none, keyOf = () => "") =>
  items.length ? make(kind, items.map((item) => make("li", { key: keyOf(item) }, row(item)))) : empty(none);

export const table = (kind, headings, rows) =>
  make(kind, make("thead", make("tr", headings.map((text) => make("th", { scope: "col" }, text)))),
    make("tbody", rows.map(([name, ...cells]) => make("tr", make("th", { scope: "row", dir: "auto" }, name), cells.map((cell) => make("td", cell))))));

export function bar(share, colour = "c0") {
  const filled = make("i");
  filled.style.width = percent(share);
  return make(`span.bar.${colour}`, filled);
}

export const tally = (number, most, unit) => make("span.tally", make("b", count(number)), make("span.meta", unit), bar(number / most));

// Fills `box` with what `load` gives, and says so while it waits or if it fails. The latest call wins.
export async function fill(box, load) {
  const turn = (box.turn = {});
  if (!box.hasChildNodes()) box.append(empty("Loading…"));
  box.ariaBusy = "true";
  const content = await load().catch((error) => [make("p.error", { role: "alert" }, error.message), button("Try again", () => fill(box, load))]);
  if (box.turn !== turn) return;
  box.replaceChildren(...[content].flat(Infinity).filter(Boolean));
  box.ariaBusy = "false";
}

const offsets = new Map(); // of each paged list, so that it stays on its page when it is drawn again

/** A list that comes in pages of 50. `load` gets an offset, and gives the content and the total. */
export async function paged(name, load) {
  const [box, size] = [make("div"), 50];
  async function show(offset) {
    const [content, total] = await load(offset);
    if (offset && offset >= total) return show(0);
    offsets.set(name, offset);
    const turn = (text, to) => button(text, () => fill(box, () => show(to)).then(() => box.querySelector("button")?.focus()));
    return [content, total > size && make("div.buttons", note(`${count(offset + 1)} to ${count(Math.min(total, offset + size))} of ${count(total)}`),
      offset > 0 && turn("Newer", offset - size), offset + size < total && turn("Older", offset + size))];
  }
  await fill(box, () => show(offsets.get(name) ?? 0));
  return box;
}

export function button(text, act, of = "") {
  const made = make("button", { type: "button", ariaLabel: of ? `${text}: ${of}` : null }, text);
  made.onclick = async () => {
    if (made.ariaBusy === "true") return;
    made.ariaBusy = "true";
    try {
      await act();
    } catch (error) {
      failed(error.message);
    }
    made.ariaBusy = "false";
  };
  return made;
}

// Asks before an action. `content` gets a button that closes the dialog, and a function that does.
export function ask(heading, title, content) {
  const dialog = make("dialog", { ariaLabel: heading, onclose: () => dialog.remove() });
  const close = () => dialog.close();
  const cancel = make("button", { type: "button", onclick: close }, "Close");
  dialog.append(make("h2", heading), make("span.title", { dir: "auto" }, title), ...[content(cancel, close)].flat(Infinity).filter(Boolean));
  document.body.append(dialog);
  dialog.showModal();
}

/** Makes `parent` hold these children, but changes only what differs, and never moves the focused one. */
export function update(parent, children) {
  const old = [...parent.childNodes];
  const next = children.map((child, place) => {
    const key = child.dataset?.key;
    const twin = key ? old.find((each) => each.dataset?.key === key) : old[place];
    if (!twin?.cloneNode().isEqualNode(child.cloneNode())) return child;
    if (!twin.isEqualNode(child)) update(twin, [...child.childNodes]);
    return twin;
  });
  const focused = old.find((each) => each.contains(document.activeElement));
  if (focused?.dataset.key && !next.includes(focused)) next.push(focused);
  if (next.length === old.length && next.every((child, place) => child === old[place])) return;
  const anchor = next.indexOf(focused);
  if (anchor < 0) return parent.replaceChildren(...next);
  for (const child of old) if (child !== focused) child.remove();
  focused.before(...next.slice(0, anchor));
  focused.after(...next.slice(anchor + 1));
}

/** Calls `refresh` now, and then every so often for as long as `shown` is on the page. */
export async function keepFresh(shown, seconds, refresh) {
  await refresh();
  (function later() {
    setTimeout(async () => {
      if (!shown.isConnected) return;
      if (!document.hidden) await refresh();
      later();
    }, 1000 * seconds);
  })();
}
