// How the service is doing, and what is being read. The live page is this view alone.

import { call } from "./api.js";
import { chart } from "./chart.js";
import { about, button, empty, figure, keepFresh, list, make, note, section, tally, update, warning } from "./parts.js";
import { demoReader } from "./reader.js";
import { MODES, clock, count, counted, duration, percent, when } from "./words.js";

const SPANS = { 300: "5 min", 3600: "1 hour", 86400: "24 hours" };
const SILENT_AFTER = 15; // seconds; even an idle learner writes every 2
const CONTROL = "random (control)";
const POLICIES = {
  ...MODES, linucb: MODES.personal, "linucb-disjoint": MODES.personal, [CONTROL]: "Picked at random, to compare",
  "most-read-holdout": "Most read (held-out readers)", popular: "Most clicked (held-out readers)", other: "Another system",
};
const at = (seconds) => when(1000 * seconds);

/** A word, and what it means. */
function statusOf({ status, now, learned_at: learnedAt, behind, stalled }) {
  if (status === "loading") return ["Loading", "Reading the stories and what has been learned."];
  const waiting = stalled.intake ?? stalled.ranker;
  if (waiting) {
    return ["Not answering", `Visits have been waiting for the ${stalled.intake ? "intake" : "ranker"} role since ${at(waiting)}. ` +
      "The widget and the HTTP API can still serve pages, but these figures stand still until that role is back."];
  }
  if (stalled.articles) return ["Stalled", `New stories and retractions have been waiting for the articles role since ${at(stalled.articles)}.`];
  if (!learnedAt) return ["Waiting", "The learner has written nothing yet."];
  if (now - learnedAt >= SILENT_AFTER) return ["Stalled", `Nothing has been learned or counted since ${at(learnedAt)}. The learner is stopped, or Kafka cannot be reached.`];
  return behind >= SILENT_AFTER ? ["Catching up", `The figures have reached ${at(learnedAt - behind)}. The rest is being counted.`] : ["Live"];
}

function panel(id, heading, explanation, scale, format) {
  const [figures, drawn] = [make("div.figures"), chart(`${heading} over time`, scale)];
  const made = Object.assign(section(heading, figures, drawn, note(explanation)), { id });
  made.show = (times, lines) => {
    update(figures, lines.map(({ value, name, colour }) => figure(value === null ? "–" : format(value), name, colour)));
    drawn.show(times, lines);
  };
  return made;
}

function story({ title, url, section: part, published }, now, ...notes) {
  const link = url ? make("a", { href: url, rel: "noreferrer", target: "_blank" }, title) : title;
  return about(link, part, `${duration(Math.max(1, Math.round(now - published)))} old`, ...notes);
}

function trend(one, most, now) {
  const rate = one.rate !== null && `click rate ${percent(one.rate)}, probably ${percent(one.low)} to ${percent(one.high)}`;
  const marks = [one.pinned && "Placed by an editor", one.reads > 2 * one.clicks && "Mostly read from elsewhere"].filter(Boolean);
  return [story(one, now, `${counted(one.clicks, "click")} in ${counted(one.showings, "showing")}`, rate, marks.map((mark) => make("span.mark", mark))),
    tally(one.reads, most, one.reads === 1 ? "read" : "reads")];
}

export async function overview(wanted, readOnly) {
  let span = wanted in SPANS ? wanted : "300";
  let heardAt = null;
  const [status, notices, period] = [make("p", { id: "status", role: "status" }), make("div", { id: "notice" }), make("p.note")];
  const [trending, newest, since, live] = [make("div"), make("div"), make("p.note"), make("p.note")];
  const none = "Nothing in this period";
  const clicks = panel("clicks", "Click rate", "Clicks for every 100 stories shown, by how they were chosen. Pinned stories and mail are left out.",
    { label: (value) => `${+(100 * value).toFixed(2)}%`, least: 0.01, none }, percent);
  const visits = panel("throughput", "Visits", "Each list of stories that a page asked for is one visit.",
    { label: (value) => value.toLocaleString("en"), least: 1, none }, (value) => (value < 10 ? value.toFixed(1) : count(value)));
  const waits = panel("latency", "Time to answer", "From a visit until its stories were stored in Kafka. The widget gets them sooner.",
    { label: (value) => (value ? duration(value) : "0"), least: 0.02, none }, duration);
  const reader = readOnly ? null : demoReader();
  const buttons = Object.entries(SPANS).map(([seconds, words]) => Object.assign(button(words, () => {
    history.replaceState(null, "", `#${readOnly ? "" : "overview/"}${(span = seconds)}`); // so that a wall display can be pointed at one
    return refresh();
  }), { value: seconds }));
  const view = make("div",
    make("div.top", make("h1", "Overview"), status, make("div.buttons", { role: "group", ariaLabel: "Period" }, buttons)), notices,
    make("div.columns.thirds", clicks, visits, waits),
    make("div.columns.thirds", reader, Object.assign(section("Trending", since, trending), { id: "trending" }), Object.assign(section("Newest", live, newest), { id: "newest" })),
    period);

  function say([word, meaning], demo) {
    status.className = word === "Live" ? "live" : "";
    view.classList.toggle("disconnected", word === "Disconnected");
    update(status, [new Text(word)]);
    update(notices, [meaning, demo && "This is the demo: its stories, readers and figures are simulated."].filter(Boolean).map(warning));
  }

  function show(state) {
    say(statusOf(state), state.demo);
    if (state.status === "loading") return [trending, newest].forEach((box) => update(box, [empty("Loading…")]));
    const { now, chart: { times, ...lines }, trending: { stories, since: start } } = state;
    clicks.show(times, lines.policies.map((line, place) => ({ ...line, name: Object.hasOwn(POLICIES, line.name) ? POLICIES[line.name] : line.name, colour: `c${line.name === CONTROL ? 7 : place}` })));
    visits.show(times, [{ ...lines.visits, name: `a second; ${count(lines.visits.count)} in all`, colour: "c4" }]);
    waits.show(times, [{ ...lines.p50, name: "or less, for half", colour: "c2" }, { ...lines.p99, name: "or less, for 99 in 100", colour: "c1" }]);
    const keyOf = (one) => one.article_id;
    update(trending, [list("ol", stories, (one) => trend(one, stories[0].reads, now), "No live story has been read lately.", keyOf)]);
    update(newest, [list("ul", state.newest, (one) => story(one, now), "No stories are live yet.", keyOf)]);
    since.textContent = `Most read since ${clock(start)}, from anywhere. Clicks and showings are those of our lists. “Probably” is right 19 times in 20.`;
    live.textContent = `${counted(state.live_articles, "story is", "stories are")} live.`;
    period.textContent = `The large figures are for the time since ${at(lines.since)}. A click counts at the time when its story was shown, and click rates allow for clicks that are still to come.`;
    reader?.keepUp(state);
  }

  async function refresh() {
    const asked = span;
    for (const each of buttons) each.ariaPressed = String(each.value === span);
    try {
      const state = await call("GET", readOnly ? "./state.json" : "overview", undefined, { span }, 5000);
      heardAt = new Date();
      if (asked === span) show(state);
    } catch (error) {
      const cause = error.status ? error.message : "The service does not answer.";
      say(["Disconnected", `${cause}${heardAt ? ` These figures are from ${heardAt.toLocaleTimeString()}.` : ""} Still trying.`]);
    }
  }

  await keepFresh(view, readOnly ? 1 : 2, refresh);
  return view;
}
