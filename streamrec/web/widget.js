// Fills each <div data-streamrec="MODE"> with a slate, and reports what the reader sees and clicks.
// Gives each <a data-streamrec-headline="ARTICLE"> the headline that its story's test chooses.
// docs/pages.md lists the settings and attributes. The file is served as it is, with no build step.
(() => {
  "use strict";
  if (window.streamrec?.loaded) return; // the page has the script tag twice

  const MAX_WIDGETS = 20; // in one request
  const TIMEOUT_MS = 1500;
  const SEEN_AFTER_MS = 1000;
  const STORAGE_KEY = "streamrec";
  const CLICKS_KEY = "streamrec:clicks";
  const FACETS = ["sections", "tags", "authors", "languages"];
  const FILTERS = [...FACETS, ...FACETS.map((facet) => `exclude-${facet}`), "exclude", "candidates"];
  const ATTRIBUTES = ["streamrec", "streamrec-headline", "placement", "count", ...FILTERS].map((name) => `data-${name}`);
  // :where() has no specificity, so any rule of the site's wins.
  const STYLE = `
    :where(.streamrec-list) { list-style: none; margin: 0; padding: 0; display: grid; gap: 1em }
    :where(.streamrec-link) { display: flex; gap: 0.75em; align-items: start }
    :where(.streamrec-image) { flex: none; width: 6em; aspect-ratio: 3 / 2; object-fit: cover }
    :where(.streamrec-title) { overflow-wrap: anywhere }
    :where(.streamrec-more) { margin-top: 1em; font: inherit }`;
  // A link keeps its place and is not drawn until its headline is known, for a second at most.
  const WAITING_STYLE = `
    :where([data-streamrec-headline]:not([data-state])) { animation: streamrec-wait 1s }
    @keyframes streamrec-wait { from, to { visibility: hidden } }`;
  const MAX_LINKS = 100; // in one request

  const warn = (message) => console.warn(`streamrec: ${message}`);
  const list = (text) => text?.split(",").map((part) => part.trim()).filter(Boolean);

  // Settings: what was pushed, else <meta name="streamrec:NAME">, else the script tag's data-NAME.

  const script = document.currentScript;
  const pushed = Object.assign({}, ...(Array.isArray(window.streamrec) ? window.streamrec : []));

  function setting(name) {
    if (name in pushed) return pushed[name] ?? "";
    return document.querySelector(`meta[name="streamrec:${name}"]`)?.content ?? script.dataset[name] ?? "";
  }

  const text = (name) => String(setting(name));
  const word = (name) => text(name).trim().toLowerCase();
  const timeout = () => (Number(setting("timeout")) > 0 ? Math.ceil(setting("timeout")) : TIMEOUT_MS);

  function context() {
    const labels = setting("context");
    if (typeof labels !== "string") return labels;
    return Object.fromEntries(list(labels).map((label) => label.split("=").map((part) => part.trim())));
  }

  // A text/plain body needs no preflight, and keepalive lets a request outlive its page.
  function post(route, body, options = { keepalive: true }) {
    const api = text("api") ? new URL(text("api").replace(/\/?$/, "/"), document.baseURI) : script.src;
    const request = { method: "POST", body: JSON.stringify(body), credentials: "omit", referrerPolicy: "origin" };
    return fetch(new URL(`v1/${route}`, api), { ...request, ...options });
  }

  const report = (route, events) => post(route, events).catch(() => warn(`could not report ${route}`));

  // The reader. Storage holds {id}, or {id, user} from a sign-in until the service has joined the
  // two, and then {}. An id that was offered to one user is never used for anyone else.

  let kept = null; // this page's copy; null without consent, or where storage is blocked
  let keptFor = null; // the consent and user for which it was read

  function stored(key = STORAGE_KEY) {
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  }

  function store(value, key = STORAGE_KEY) {
    try {
      if (value) localStorage.setItem(key, JSON.stringify(value));
      else localStorage.removeItem(key);
      return value;
    } catch {
      return null;
    }
  }

  function randomId() {
    const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
    return `w_${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  }

  function keep(consent, user) {
    if (consent === "false") return store(null, CLICKS_KEY) ?? store(null);
    if (consent !== "true") return null;
    const before = stored();
    const usable = /^w_[0-9a-f]{32}$/.test(before?.id) && (!before.user || before.user === user);
    if (user) return store(usable ? { id: before.id, user } : {});
    return store({ id: usable ? before.id : randomId() });
  }

  /** The fields that say who is reading. */
  function reader() {
    const [consent, user, token, entitlements] = [word("consent"), ...["user", "token", "entitlements"].map(text)];
    if (keptFor !== `${consent} ${user}`) [keptFor, kept] = [`${consent} ${user}`, keep(consent, user)];
    if (!user && !token) return { user_id: kept?.id };
    // Nothing is trimmed, since the signature covers the text as the site wrote it.
    return { user_id: user || undefined, entitlements: entitlements ? entitlements.split(",") : [], token };
  }

  function joined(id) {
    if (kept?.id === id) kept = stored()?.id === id ? store({}) : {};
  }

  // Another tab may withdraw consent, or sign in and so use up the id.
  function followOtherTabs() {
    const now = kept && stored();
    if (kept && !now) pushed.consent = false;
    else if (kept && !text("user") && now.id !== kept.id) keptFor = null;
    changed();
  }

  // Cards. An article's fields only ever become text nodes, or addresses that are http(s).

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function webAddress(address) {
    try {
      const url = new URL(address, document.baseURI);
      return address && /^https?:$/.test(url.protocol) ? url.href : null;
    } catch {
      return null;
    }
  }

  function defaultTemplate() {
    const image = element("img", { className: "streamrec-image", loading: "lazy" });
    const title = element("span", { className: "streamrec-title", dir: "auto" });
    [image.dataset.field, title.dataset.field] = ["image_url", "title"];
    return element("a", { className: "streamrec-link" }, image, title);
  }

  function fillField(part, value) {
    if (part.localName === "img") value = webAddress(value);
    if (!value) part.remove();
    else if (part.localName === "img") Object.assign(part, { alt: part.alt, src: value });
    else if (part.localName !== "time") part.textContent = value;
    else {
      const language = document.documentElement.lang.replaceAll("_", "-") || undefined;
      part.dateTime = value;
      part.textContent = new Date(value).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });
    }
  }

  /** One <li> from the template. Each of its <a> that has no href leads to the article. */
  function makeCard(item, template) {
    const content = template ? document.importNode(template.content, true) : defaultTemplate();
    const card = content.firstElementChild?.localName === "li" ? content.firstElementChild : element("li", {}, content);
    card.classList.add("streamrec-item");
    card.dataset.article = item.article_id;
    for (const part of card.querySelectorAll("[data-field]")) fillField(part, item[part.dataset.field]);
    const links = [...card.querySelectorAll("a:not([href])")];
    for (const link of links) link.href = webAddress(item.url);
    return { card, links };
  }

  // Impressions. A card is seen once half of it has been in view for a second, in a tab that is in
  // front, with nothing over it. One that is taller than the window needs to fill half of that.

  const unseen = new Map(); // card → {visit, article_id, slot, timer}
  const impressions = new Map(); // visit_id → event; cards that are seen together go in one request
  const listeners = new WeakMap(); // link → what ends its listeners

  const viewport = new IntersectionObserver((changes) => {
    for (const { target, intersectionRatio, intersectionRect: part, boundingClientRect: whole } of changes) {
      const inView = intersectionRatio >= 0.5 || (part.height >= innerHeight / 2 && part.width >= whole.width / 2);
      if (!inView || document.hidden) stopTimer(target);
      else if (unseen.has(target) && !unseen.get(target).timer) startTimer(target);
    }
  }, { threshold: Array.from({ length: 11 }, (_, step) => step / 20) });

  // A site's grid may give the <li> no box of its own, and that would never come into view.
  const box = (card) => (getComputedStyle(card).display === "contents" && card.firstElementChild) || card;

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

  function unwatch(card) {
    stopTimer(card);
    unseen.delete(card);
    viewport.unobserve(card);
  }

  function seen(card) {
    if (!unseen.has(card)) return;
    const { visit, article_id, slot } = unseen.get(card);
    const event = impressions.get(visit.visit_id) ?? { ...visit, article_ids: [], slots: [] };
    event.article_ids.push(article_id);
    event.slots.push(slot);
    impressions.set(visit.visit_id, event);
    unwatch(card);
    setTimeout(sendImpressions, 50);
  }

  function sendImpressions() {
    if (impressions.size) report("impressions", [...impressions.values()]);
    impressions.clear();
  }

  function restartTimers() {
    sendImpressions();
    viewport.disconnect();
    for (const card of unseen.keys()) {
      stopTimer(card);
      viewport.observe(card);
    }
  }

  function watch(made, visit, article_id, slot) {
    const [card, links] = [box(made.card), made.links];
    unseen.set(card, { visit, article_id, slot });
    viewport.observe(card);
    let clicked = false;
    function click(event) {
      if (clicked || event.button > 1) return; // 1 is the middle button, and 2 opens the menu
      clicked = true;
      seen(card); // a quick click comes before the timer, and only the impression has the slot
      sendImpressions();
      report("clicks", { ...visit, article_id });
      handOver({ article_id, visit_id: visit.visit_id, user_id: visit.user_id });
    }
    for (const link of links) {
      listeners.get(link)?.abort(); // a link of the site's may have been in an earlier slate
      listeners.set(link, new AbortController());
      for (const type of ["click", "auxclick"]) link.addEventListener(type, click, { signal: listeners.get(link).signal });
    }
  }

  // Reading time. A click's ids wait for its article's page: in memory for a single-page site, and
  // with consent in storage too. That page sends the click again, with the time that it was in view.

  const CLICK_WAITS_MS = 30 * 60 * 1000;
  const MOST_CLICKS = 10; // a reader may open several tabs before any of them loads
  let lastClick = null;
  let reading = null; // {click, ms, since, sent}; `since` is null while the tab is hidden

  function storedClicks() {
    const clicks = stored(CLICKS_KEY);
    return Array.isArray(clicks) ? clicks.filter((click) => Date.now() - click?.at < CLICK_WAITS_MS) : [];
  }

  function handOver(ids) {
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
  function timeReading(inView) {
    if (!reading) return;
    if (reading.since !== null) reading.ms += performance.now() - reading.since;
    reading.since = inView ? performance.now() : null;
    const [who, dwell_ms] = [reader(), Math.round(reading.ms)];
    const { article_id, visit_id, user_id } = reading.click;
    if (inView || dwell_ms <= reading.sent || (user_id && user_id !== who.user_id)) return;
    reading.sent = dwell_ms;
    report("clicks", { ...(user_id && who), visit_id, article_id, dwell_ms });
  }

  /** Call it whenever the article or the consent may have changed. */
  function followArticle(article) {
    if (reading?.click.article_id === article) return;
    timeReading(false);
    const click = article && takeClick(article);
    reading = click ? { click, ms: 0, since: null, sent: 0 } : null;
    timeReading(!document.hidden);
  }

  // Widgets.

  /** The entry of a visit's `widgets` that an element asks for. */
  function wanted(root) {
    const read = (name) => root.getAttribute(`data-${name}`)?.trim() || undefined;
    const filters = FILTERS.map((name) => [name.replace("-", "_"), list(read(name))]);
    const count = Number(read("count")) || undefined;
    return { mode: read("streamrec"), placement: read("placement"), count, ...Object.fromEntries(filters) };
  }

  class Widget {
    served = []; // article ids
    waiting = true; // for its first slate, or for more
    list = element("ol", { className: "streamrec-list", role: "list" }); // Safari drops the role with the bullets

    constructor(root) {
      this.root = root;
      this.wanted = wanted(root);
      root.dataset.state = "loading";
    }

    /** Adds a slate's cards. With no slate, or none that can be shown, the markup stays as it is. */
    show(slate, who) {
      const { root } = this;
      this.waiting = false;
      this.mode ??= slate?.mode; // a placement may have chosen it
      if (this.button) this.button.ariaDisabled = null;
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
        const visit = { ...who, visit_id: slate.visit_id };
        if (word("learn") !== "false") watch(made, visit, linked[index].article_id, this.list.children.length);
      });
      if (slate && this.button) this.moveOn(cards, items.length < (this.wanted.count ?? 1));
      if (cards.length) root.dispatchEvent(new CustomEvent("streamrec:filled", { bubbles: true, detail: slate }));
    }

    replaceFallback() {
      this.fallback = [...this.root.childNodes];
      this.root.replaceChildren(this.list);
      this.root.dataset.state = "filled";
      if (this.root.dataset.more === undefined) return;
      this.button = element("button", { type: "button", className: "streamrec-more" }, this.root.dataset.more || "Load more");
      this.button.addEventListener("click", () => {
        this.waiting = true;
        this.button.ariaDisabled = "true"; // `disabled` would drop the keyboard's focus
        changed();
      });
      this.root.append(this.button);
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

  // Links that the site has drawn itself. Only their text and image change, and no box does.

  function keepingHeight(part, change) {
    let block = part;
    while (block.parentElement && /^(inline|contents)$/.test(getComputedStyle(block).display)) block = block.parentElement;
    const height = () => block.getBoundingClientRect().height;
    const [before, inside, size] = [height(), getComputedStyle(block).height, parseFloat(getComputedStyle(part).fontSize)];
    change();
    for (let scale = 0.95; scale > 0.65 && height() > before + 0.5; scale -= 0.05) part.style.fontSize = `${scale * size}px`;
    if (height() < before - 0.5) block.style.minHeight = inside;
  }

  function setHeadline(link, { title, image_url: address }, isOriginal) {
    // The site's own wording of the original stays, as does a kicker or a label beside the title.
    const texts = document.createTreeWalker(link.querySelector('[data-field="title"]') ?? link, NodeFilter.SHOW_TEXT);
    let longest = texts.nextNode();
    while (texts.nextNode()) if (texts.currentNode.data.trim().length > longest.data.trim().length) longest = texts.currentNode;
    if (longest?.data.trim() && (!isOriginal || link.dataset.headline)) keepingHeight(longest.parentElement, () => (longest.data = title));
    const image = link.querySelector('img[data-field="image_url"]');
    if (!image || !webAddress(address) || (isOriginal && !link.dataset.headline) || image.src === webAddress(address)) return;
    if (image.height) Object.assign(image.style, { aspectRatio: `${image.width} / ${image.height}`, width: `${image.width}px`, maxWidth: "100%", objectFit: "cover" });
    image.closest("picture")?.querySelectorAll("source").forEach((source) => source.remove());
    Object.assign(image, { srcset: "", src: webAddress(address) });
  }

  class LaidOut {
    waiting = true;
    mode = "given";

    constructor(links) {
      this.links = new Map(links.map((link) => [link, link.dataset.streamrecHeadline]));
      this.root = links[0];
      this.served = [...new Set(this.links.values())];
      this.wanted = { mode: "given", candidates: this.served };
    }

    get unchanged() {
      return [...this.links].every(([link, id]) => link.isConnected && link.dataset.streamrecHeadline === id);
    }

    show(slate, who) {
      this.waiting = false;
      for (const [link, id] of this.links) {
        const item = slate?.items.find((each) => each.article_id === id && each.headline);
        link.dataset.state = item ? "filled" : "fallback";
        if (!item) continue;
        setHeadline(link, item, item.headline === "original");
        link.dataset.headline = item.headline;
        if (word("learn") !== "false") watch({ card: link, links: [link] }, { ...who, visit_id: slate.visit_id }, id, this.served.indexOf(id) + 1);
      }
    }

    restore() {
      [...this.links.keys()].map(box).forEach(unwatch);
    }
  }

  // The page. One request is in flight at a time, so that each can leave out what the others got.

  const widgets = new Map(); // element → Widget
  let page = {}; // {article, read}; `read` is set once a request has named the article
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
    for (const root of roots) if (!widgets.has(root)) widgets.set(root, new Widget(root));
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

  async function getSlates(visit) {
    try {
      const response = await post("slates", visit, { signal: AbortSignal.timeout(timeout()) });
      const answer = await response.json();
      if (!response.ok) throw new Error(answer.error);
      if (answer.logged && visit.previous_user_id) joined(visit.previous_user_id);
      return answer.slates.map((slate) => (slate.stale ? null : slate));
    } catch (error) {
      warn(`no slates: ${error.message}`);
      return [];
    }
  }

  /** An article with no widget on it still joins a known reader's history. */
  function reportRead(who) {
    if (!page.article || page.read || !who.user_id || word("learn") === "false") return;
    page.read = true;
    report("clicks", { ...who, article_id: page.article, site: text("site") || undefined });
  }

  async function update() {
    if (document.readyState === "loading" || document.prerendering) return;
    const who = scan();
    consentWaitEnds ??= performance.now() + timeout();
    if (word("consent") === "pending" && performance.now() < consentWaitEnds) return changed();
    if (!widgets.size) return reportRead(who);
    const waiting = [...widgets.values()].filter((widget) => widget.waiting);
    // A request's slots are limited, so it takes one group of links.
    const batch = waiting.filter((widget) => !widget.links || widget === waiting.find((each) => each.links)).slice(0, MAX_WIDGETS);
    if (asking || !batch.length) return;
    const visit = makeVisit(batch, who);
    page.read = asking = true;
    const slates = await getSlates(visit);
    asking = false;
    changed();
    scan(); // the page or its reader may have changed meanwhile
    batch.forEach((widget, index) => {
      try {
        if (widgets.get(widget.root) === widget) widget.show(slates[index], who);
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

  window.streamrec = {
    loaded: true,
    push(settings) {
      Object.assign(pushed, settings);
      if (word("consent") === "false") reader(); // forget now, since the site may be about to leave the page
      changed();
    },
  };

  if (document.adoptedStyleSheets) { // unlike a <style>, it needs no exception in a Content-Security-Policy
    const sheet = new CSSStyleSheet();
    const painted = performance.getEntriesByType("paint").length; // then to hide a link would be a flicker
    sheet.replaceSync(painted ? STYLE : STYLE + WAITING_STYLE);
    document.adoptedStyleSheets = [sheet, ...document.adoptedStyleSheets];
  }
  new MutationObserver(changed).observe(document, { subtree: true, childList: true, attributeFilter: ["content", ...ATTRIBUTES] });
  for (const type of ["readystatechange", "prerenderingchange"]) document.addEventListener(type, changed);
  for (const type of ["storage", "pageshow"]) addEventListener(type, followOtherTabs);
  document.addEventListener("visibilitychange", restartTimers);
  document.addEventListener("visibilitychange", () => timeReading(!document.hidden));
  addEventListener("pageshow", () => timeReading(!document.hidden));
  addEventListener("pagehide", () => timeReading(false));
  changed();
})();
