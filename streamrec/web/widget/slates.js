// A <div data-streamrec>: what it asks for, and the cards that it gets.

import { element, makeCard, webAddress } from "./cards.js";
import { offerChoices, wording } from "./choices.js";
import { watch } from "./clicks.js";
import { box, unwatch } from "./impressions.js";
import { list, warn, word } from "./settings.js";

const FACETS = ["sections", "tags", "authors", "languages"];
export const FILTERS = [...FACETS, ...FACETS.map((facet) => `exclude-${facet}`), "exclude", "candidates"];

/** The entry of a visit's `widgets` that an element asks for. */
export function wanted(root) {
  const read = (name) => root.getAttribute(`data-${name}`)?.trim() || undefined;
  const filters = FILTERS.map((name) => [name.replace("-", "_"), list(read(name))]);
  const count = Number(read("count")) || undefined;
  return { mode: read("streamrec"), placement: read("placement"), count, ...Object.fromEntries(filters) };
}

export class Widget {
  served = []; // article ids
  waiting = true; // for its first slate, or for more
  list = element("ol", { className: "streamrec-list", role: "list" }); // Safari drops the role with the bullets
  cards = new Map(); // element → item

  constructor(root, askAgain) {
    Object.assign(this, { root, askAgain });
    this.wanted = wanted(root);
    root.dataset.state = "loading";
  }

  /** Adds a slate's cards. With no slate, or none that can be shown, the markup stays as it is. */
  show(slate, who) {
    const { root } = this;
    this.waiting = false;
    this.mode ??= slate?.mode; // a placement may have chosen it
    if (this.button) [this.button.ariaDisabled, this.message.textContent] = [null, slate ? "" : wording(root, "failed")];
    root.dataset.state = this.fallback ? "filled" : "fallback";
    const items = slate?.items ?? [];
    const linked = items.filter((item) => item.title && webAddress(item.url));
    if (linked.length < items.length) warn("left out articles that have no http(s) url");
    this.template ??= document.getElementById(root.dataset.template) ?? root.querySelector("template");
    const cards = linked.map((item) => makeCard(item, this.template));
    this.served.push(...items.map((item) => item.article_id));
    if (cards.length && !this.fallback) this.replaceFallback();
    cards.forEach((made, index) => {
      this.list.append(made.card);
      this.cards.set(made.card, linked[index]);
      const visit = { ...who, visit_id: slate.visit_id };
      if (word("learn") !== "false") watch(made, visit, linked[index].article_id, this.list.children.length);
    });
    this.offerChoices();
    if (slate && this.button) this.moveOn(cards, items.length < (this.wanted.count ?? 1));
    if (cards.length) root.dispatchEvent(new CustomEvent("streamrec:filled", { bubbles: true, detail: slate }));
  }

  offerChoices() {
    for (const [card, item] of this.cards) offerChoices(this.root, card, item);
  }

  replaceFallback() {
    this.fallback = [...this.root.childNodes];
    this.root.replaceChildren(this.list);
    this.root.dataset.state = "filled";
    if (this.root.dataset.more === undefined) return;
    this.button = element("button", { type: "button", className: "streamrec-more" }, this.root.dataset.more || "Load more");
    this.message = element("span", { className: "streamrec-message", role: "status" });
    // The second half of a double click would land on a card that the first one brought.
    this.root.addEventListener("click", (event) => {
      if (event.detail < 2 || !(event.timeStamp - this.pressedAt < 1000)) return;
      event.preventDefault();
      event.stopPropagation();
    }, true);
    this.button.addEventListener("click", (event) => {
      [this.waiting, this.pressedAt] = [true, event.timeStamp];
      this.button.ariaDisabled = "true"; // `disabled` would drop the keyboard's focus
      this.askAgain();
    });
    this.root.append(this.button, this.message);
  }

  /** Takes the focus from the button to the first new card, and removes the button at the end. */
  moveOn(cards, ended) {
    const next = cards[0]?.card ?? this.list.lastElementChild;
    if (document.activeElement === this.button) next.querySelector("a")?.focus({ preventScroll: true });
    if (ended) this.button.remove();
  }

  restore() {
    [...this.list.children].map(box).forEach(unwatch);
    if (this.list.parentNode === this.root) this.root.replaceChildren(...this.fallback);
  }
}
