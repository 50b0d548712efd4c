// Reports that a card was opened, by a click or from the browser's menu.

import { awaitImpression, box, seen, sendImpressions } from "./impressions.js";
import { handOver } from "./reading.js";
import { report } from "./requests.js";

const MENU_WAITS_MS = 2 * 60 * 1000;
const listeners = new WeakMap(); // link → what ends its listeners
let pressed = null; // the card whose menu may be open

export function watch({ card: whole, links }, visit, article_id, slot) {
  const [card, ids] = [box(whole), { article_id, visit_id: visit.visit_id, user_id: visit.user_id }];
  let clicked = false;
  function see() { // a quick click comes before the timer, and only the impression has the slot
    seen(card);
    sendImpressions();
  }
  function open() {
    if (clicked) return;
    clicked = true;
    see();
    report("clicks", { ...visit, article_id });
  }
  function click(event) {
    if (clicked || event.button > 1) return; // 1 is the middle button, and 2 opens the menu
    open();
    handOver(ids);
  }
  // "Open in new tab" makes no event here, so the article's own page says when it has opened.
  function press(event) {
    pressed = { article_id, open, at: Date.now() };
    if (event.type !== "contextmenu" || clicked) return;
    see();
    handOver({ ...ids, unreported: true }); // in case this tab is asleep by then
  }
  awaitImpression(card, { visit, article_id, slot });
  for (const link of links) {
    listeners.get(link)?.abort(); // a link of the site's may have been in an earlier slate
    listeners.set(link, new AbortController());
    const options = { signal: listeners.get(link).signal, passive: true };
    for (const type of ["click", "auxclick"]) link.addEventListener(type, click, options);
    for (const type of ["contextmenu", "touchstart"]) link.addEventListener(type, press, options);
  }
}

export function openedElsewhere(article) {
  if (pressed && pressed.article_id === article && Date.now() - pressed.at < MENU_WAITS_MS) pressed.open();
}
