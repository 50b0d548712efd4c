// Reading time. A click's ids wait for its article's page: in memory for a single-page site, and
// with consent in storage too. That page sends the click again, with the time that it was in view.

import { CLICKS_KEY, kept, reader, store, stored } from "./reader.js";
import { report } from "./requests.js";

const CLICK_WAITS_MS = 30 * 60 * 1000;
const MOST_CLICKS = 10; // a reader may open several tabs before any of them loads
let lastClick = null;
let reading = null; // {click, ms, since, sent}; `since` is null while the tab is hidden

function storedClicks() {
  const clicks = stored(CLICKS_KEY);
  return Array.isArray(clicks) ? clicks.filter((click) => Date.now() - click?.at < CLICK_WAITS_MS) : [];
}

export function handOver(ids) {
  lastClick = { ...ids, at: Date.now() };
  if (kept) store([...storedClicks(), lastClick].slice(-MOST_CLICKS), CLICKS_KEY);
}

/** The click that led to this article, if any. Only one page gets it. */
function takeClick(article) {
  const waiting = kept ? storedClicks() : [];
  const click = [...waiting, lastClick].findLast((one) => one?.article_id === article);
  const others = waiting.filter((one) => one.article_id !== article);
  if (others.length < waiting.length) store(others.length ? others : null, CLICKS_KEY);
  if (click === lastClick) lastClick = null;
  return click;
}

/** Starts or stops the clock. On a stop it reports the total, of which the service keeps the largest. */
export function timeReading(inView) {
  if (!reading) return;
  if (reading.since !== null) reading.ms += performance.now() - reading.since;
  reading.since = inView ? performance.now() : null;
  if (!inView && Math.round(reading.ms) > reading.sent) reportClick((reading.sent = Math.round(reading.ms)));
}

function reportClick(dwell_ms) {
  const [who, { article_id, visit_id, user_id }] = [reader(), reading.click];
  if (!user_id || user_id === who.user_id) report("clicks", { ...(user_id && who), visit_id, article_id, dwell_ms });
}

/** Call it whenever the article or the consent may have changed. */
export function followArticle(article) {
  if (reading?.click.article_id === article) return;
  timeReading(false);
  const click = article && takeClick(article);
  reading = click ? { click, ms: 0, since: null, sent: 0 } : null;
  if (click?.unreported) reportClick();
  timeReading(!document.hidden);
}
