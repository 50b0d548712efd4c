// A card is seen once half of it has been in view for a second, in a tab that is in front, with
// nothing over it. One that is taller than the window needs to fill half of that.

import { report } from "./requests.js";

const SEEN_AFTER_MS = 1000;

const unseen = new Map(); // card → {visit, article_id, slot, timer}
const impressions = new Map(); // visit_id → event; cards that are seen together go in one request

const viewport = new IntersectionObserver((changes) => {
  for (const { target, intersectionRatio, intersectionRect: part, boundingClientRect: whole } of changes) {
    const inView = intersectionRatio >= 0.5 || (part.height >= innerHeight / 2 && part.width >= whole.width / 2);
    if (!inView || document.hidden) stopTimer(target);
    else if (unseen.has(target) && !unseen.get(target).timer) startTimer(target);
  }
}, { threshold: Array.from({ length: 11 }, (_, step) => step / 20) });

// A site's grid may give the <li> no box of its own, and that would never come into view.
export const box = (card) => (getComputedStyle(card).display === "contents" && card.firstElementChild) || card;

function uncovered(card) {
  const { x, y, width, height } = card.getBoundingClientRect();
  const top = document.elementFromPoint(x + width / 2, y + height / 2);
  const painted = card.checkVisibility?.({ opacityProperty: true, visibilityProperty: true }) ?? true;
  return painted && (!top || card.contains(top) || top.contains(card));
}

function startTimer(card) {
  const before = uncovered(card);
  unseen.get(card).timer = setTimeout(() => (before && uncovered(card) ? seen : startTimer)(card), SEEN_AFTER_MS);
}

function stopTimer(card) {
  if (unseen.has(card)) unseen.get(card).timer = clearTimeout(unseen.get(card).timer);
}

export function unwatch(card) {
  stopTimer(card);
  unseen.delete(card);
  viewport.unobserve(card);
}

export function seen(card) {
  if (!unseen.has(card)) return;
  const { visit, article_id, slot } = unseen.get(card);
  const event = impressions.get(visit.visit_id) ?? { ...visit, article_ids: [], slots: [] };
  event.article_ids.push(article_id);
  event.slots.push(slot);
  impressions.set(visit.visit_id, event);
  unwatch(card);
  setTimeout(sendImpressions, 50);
}

export function sendImpressions() {
  if (impressions.size) report("impressions", [...impressions.values()]);
  impressions.clear();
}

export function restartTimers() {
  sendImpressions();
  viewport.disconnect();
  for (const card of unseen.keys()) {
    stopTimer(card);
    viewport.observe(card);
  }
}

export function awaitImpression(card, slot) {
  unseen.set(card, slot);
  viewport.observe(card);
}
