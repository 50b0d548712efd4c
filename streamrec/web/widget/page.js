// The page. One request is in flight at a time, so that each can leave out what the others got.

import { openedElsewhere } from "./clicks.js";
import { LaidOut } from "./headlines.js";
import { restartTimers } from "./impressions.js";
import { followOtherTabs, hearOtherTabs, joined, kept, reader, tellOtherTabs } from "./reader.js";
import { followArticle, timeReading } from "./reading.js";
import { post, report, resendRefused } from "./requests.js";
import { context, pushed, text, timeout, warn, word } from "./settings.js";
import { FILTERS, Widget, wanted } from "./slates.js";
import { addStyle } from "./style.js";

const MAX_WIDGETS = 20; // in one request
const MAX_LINKS = 100; // in one request
const ATTRIBUTES = ["streamrec", "streamrec-headline", "placement", "count", ...FILTERS].map((name) => `data-${name}`);

const widgets = new Map(); // element → Widget
let page = {}; // {article, read, readBy}: whether a request has named the article, and for which reader
let last = {}; // the reader at the last look
let asking = false;
let timer = null;
let consentWaitEnds;

/** Brings `widgets` into line with the document, and says who is reading. */
function scan() {
  const who = reader();
  const newPage = page.article !== text("article");
  // Slates stay when an anonymous reader agrees. They go when an id or a subscription changes.
  const newReader = (last.user_id || who.token) && last.user_id !== who.user_id;
  const anew = newPage || newReader || String(last.entitlements) !== String(who.entitlements);
  if (newPage) page = { article: text("article") };
  if (newPage && page.article) tellOtherTabs({ opened: page.article });
  followArticle(page.article);
  last = who;
  const roots = new Set(document.querySelectorAll("[data-streamrec]"));
  for (const [root, widget] of widgets) {
    if (!anew && (widget.unchanged ?? (roots.has(root) && JSON.stringify(wanted(root)) === JSON.stringify(widget.wanted)))) continue;
    widget.restore();
    widgets.delete(root);
  }
  const known = new Set([...widgets.values()].flatMap((widget) => [...(widget.links?.keys() ?? [])]));
  const links = [...document.querySelectorAll("[data-streamrec-headline]")].filter((link) => link.dataset.streamrecHeadline && !known.has(link));
  while (links.length) widgets.set(links[0], new LaidOut(links.splice(0, MAX_LINKS)));
  for (const root of roots) if (!widgets.has(root)) widgets.set(root, new Widget(root, changed));
  return who;
}

function makeVisit(batch, who) {
  const visit = {
    ...who,
    previous_user_id: kept?.user && kept.id,
    article_id: page.article || undefined,
    site: text("site") || undefined,
    context: context(),
    learn: word("learn") !== "false",
    reports_impressions: true,
    needs_url: true,
    deadline_ms: timeout(),
    exclude: [...widgets.values()].flatMap((widget) => widget.served),
    widgets: batch.map((widget) => widget.wanted),
  };
  if (!page.article || !page.read || who.user_id) return visit;
  // The service cannot tell that an anonymous reader is still on the same page, and would count
  // another read. So the article goes as the history, which a personal slate follows.
  const unrelated = ({ wanted, mode }) => ((mode ?? wanted.mode) === "related" ? { ...wanted, mode: "personal" } : wanted);
  const exclude = [...visit.exclude, page.article];
  return { ...visit, article_id: undefined, history: [page.article], exclude, widgets: batch.map(unrelated) };
}

/** Null if the request was refused for what it asked, so that nothing of it has counted. */
async function getSlates(visit) {
  try {
    const answer = await post("slates", visit, { signal: AbortSignal.timeout(timeout()) });
    if (answer.logged && visit.previous_user_id) joined(visit.previous_user_id);
    return answer.slates.map((slate) => (slate.stale ? null : slate));
  } catch (error) {
    warn(`no slates: ${error.message}`);
    return [400, 413].includes(error.status) ? null : [];
  }
}

/** The article joins a known reader's history, even with no widget, or if they agreed only afterwards. */
function reportRead(who) {
  if (!page.article || !who.user_id || page.readBy || word("learn") === "false") return;
  const counted = page.read; // for the site, when they were anonymous
  [page.read, page.readBy] = [true, who.user_id];
  report("clicks", { ...who, article_id: page.article, site: text("site") || undefined, learn: counted ? false : undefined });
}

async function update() {
  if (document.readyState === "loading" || document.prerendering) return;
  const who = scan();
  consentWaitEnds ??= performance.now() + timeout();
  if (word("consent") === "pending" && performance.now() < consentWaitEnds) return changed();
  resendRefused();
  if (!widgets.size || page.read) reportRead(who);
  for (const widget of widgets.values()) widget.offerChoices?.();
  const waiting = [...widgets.values()].filter((widget) => widget.waiting);
  // A request's slots are limited, so it takes one group of links.
  const batch = waiting.filter((widget) => !widget.links || widget === waiting.find((each) => each.links)).slice(0, waiting[0]?.alone ? 1 : MAX_WIDGETS);
  if (asking || !batch.length) return;
  const visit = makeVisit(batch, who);
  const [asked, { read, readBy }] = [page, page];
  page.read = asking = true;
  page.readBy = who.user_id;
  const slates = await getSlates(visit);
  asking = false;
  changed();
  if (!slates) Object.assign(asked, { read, readBy });
  if (!slates && batch.length > 1) return batch.forEach((widget) => (widget.alone = true)); // one spoilt it for the others
  scan(); // the page or its reader may have changed meanwhile
  batch.forEach((widget, index) => {
    try {
      if (widgets.get(widget.root) === widget) widget.show(slates?.[index], who);
    } catch (error) {
      warn(`could not show a slate: ${error.message}`);
    }
  });
}

// Changes that come together, such as a single-page site's new article and widgets, are one update.
function changed() {
  timer ??= setTimeout(() => {
    timer = null;
    update();
  }, 10);
}

function heard(event) {
  followOtherTabs(event);
  openedElsewhere(event.data?.opened);
  changed();
}

window.streamrec = {
  loaded: true,
  push(settings) {
    Object.assign(pushed, settings);
    if (word("consent") === "false") reader(); // forget now, since the site may be about to leave the page
    changed();
  },
};

if (document.adoptedStyleSheets) addStyle();
new MutationObserver(changed).observe(document, { subtree: true, childList: true, attributeFilter: ["content", ...ATTRIBUTES] });
for (const type of ["readystatechange", "prerenderingchange"]) document.addEventListener(type, changed);
for (const type of ["storage", "pageshow"]) addEventListener(type, heard);
hearOtherTabs(heard);
document.addEventListener("visibilitychange", restartTimers);
document.addEventListener("visibilitychange", () => timeReading(!document.hidden));
addEventListener("pageshow", () => timeReading(!document.hidden));
addEventListener("pagehide", () => timeReading(false));
changed();
