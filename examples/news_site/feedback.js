// Reports each headline once it has really been seen, and reports clicks.

const slate = document.querySelector("[data-visit]");
const links = [...slate.querySelectorAll("a")];
const unseen = new Set(links);
const timers = new Map();

// A beacon is delivered even when the click takes the reader off the page.
function report(kind, link) {
  const { visit, policy } = slate.dataset;
  const event = { visit_id: visit, article_id: link.dataset.article, slot: links.indexOf(link) + 1, policy };
  navigator.sendBeacon(`/${kind}`, JSON.stringify(event));
}

function seen(link) {
  observer.unobserve(link);
  if (unseen.delete(link)) report("impression", link);
}

// Seen means at least half in view for a second, in a tab that is in front.
const observer = new IntersectionObserver((changes) => {
  for (const { target, intersectionRatio } of changes) {
    clearTimeout(timers.get(target));
    if (intersectionRatio >= 0.5 && !document.hidden) timers.set(target, setTimeout(seen, 1000, target));
  }
}, { threshold: 0.5 });

function watch() {
  observer.disconnect();
  timers.forEach((timer) => clearTimeout(timer));
  if (!document.hidden) unseen.forEach((link) => observer.observe(link));
}

function clicked(event) {
  if (event.button > 1) return; // the context menu
  seen(event.currentTarget); // a quick click comes before the timer, and only this gives its slot
  report("click", event.currentTarget);
}

for (const link of links) {
  link.addEventListener("click", clicked);
  link.addEventListener("auxclick", clicked);
}
document.addEventListener("visibilitychange", watch);
watch();
