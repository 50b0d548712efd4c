// Finds stories, says why each is or is not served, and pins, boosts, buries or takes one down.

import { EVERYWHERE, call, changeBoosts, get, path, placementNames } from "./api.js";
import { about, ask, button, counted, done, fill, form, input, list, make, note, percent, select, when } from "./parts.js";

const STATUSES = { live: "Live", embargoed: "Under embargo", expired: "Expired", retracted: "Taken down" };
const PERIODS = [[3600, "1 hour"], [10800, "3 hours"], [21600, "6 hours"], [43200, "12 hours"], [86400, "1 day"], [604800, "1 week"]];
let search = { q: "", status: "" }; // kept while the view is drawn again

export const period = () => select("For", "seconds", PERIODS, 10800);
export const until = (seconds) => new Date(Date.now() + 1000 * seconds).toISOString();
export const place = (name) => (!name || name === EVERYWHERE ? "everywhere" : `in ${name}`);
const where = (names, first = "Everywhere") => select("Where", "placement", [["", first], ...names.map((name) => [name, name])]);

// Another replica, or the articles role for a story that the CMS retracted, has it a moment later.
export async function setTakenDown(id, down) {
  await call(down ? "PUT" : "DELETE", path`takedowns/${id}`);
  for (let tries = 0; tries < 25; tries++) {
    if (((await get(path`stories/${id}`)).status === "retracted") === down) return;
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
  throw new Error("It has been sent, but has not taken effect yet. Tell whoever runs the service.");
}

export const putBack = ({ article_id: id, title }) =>
  button("Put back", async () => done(await setTakenDown(id, false).then(() => `“${title}” is back.`), () => setTakenDown(id, true)), title);

// Each has the fields that it asks for, and does its work with their values.
const ACTIONS = {
  Pin: {
    fields: (names) => [input("In slot", "slot", 1, { type: "number", min: 1, max: 100, required: true }), where(names), period()],
    async act({ article_id: id, title }, { slot, placement, seconds }) {
      const pin = await call("PUT", path`pins/${id}`, { slot, placement, seconds });
      return [`“${title}” is pinned to slot ${slot} ${place(placement)} until ${when(pin.until)}.`, () => call("POST", "undo", { article_id: id })];
    },
  },
  Boost: {
    fields: (names) => [select("By", "factor", [[1.5, "A little (×1.5)"], [2, "Double (×2)"], [5, "A lot (×5)"]], 2), where(names), period()],
    act: (story, values) => boost(story, values, "boosted"),
  },
  Bury: {
    fields: (names) => [where(names), period()],
    note: "It will be shown only where nothing else is left.",
    act: (story, values) => boost(story, { ...values, factor: 0 }, "buried"),
  },
  "Take down": {
    fields: () => [],
    note: "It will not be recommended anywhere until you put it back. Its own page stays up.",
    act: async ({ article_id: id, title }) => [await setTakenDown(id, true).then(() => `“${title}” is taken down.`), () => setTakenDown(id, false)],
  },
};

async function boost({ article_id: id, title }, { factor, placement, seconds }, word) {
  const added = { article_id: id, factor: Number(factor), until: until(seconds) };
  const undo = await changeBoosts(placement || EVERYWHERE, (boosts) => [...boosts.filter((each) => each.article_id !== id), added]);
  return [`“${title}” is ${word} ${place(placement)} until ${when(added.until)}.`, undo];
}

function askTo(name, story, names) {
  const action = ACTIONS[name];
  ask(name, story.title, (cancel, close) => [note(action.note), form(action.fields(names), name, async (values) => {
    const result = await action.act(story, values);
    close();
    done(...result);
  }, cancel)]);
}

function explain(story, names) {
  const answer = make("div", { role: "status" });
  const show = (values) => fill(answer, async () => make("p.verdict", (await get(path`stories/${story.article_id}`, values)).why));
  const fields = [where(names, "With no placement"), input("For this reader (optional)", "user_id")];
  ask("Is it being served?", story.title, (cancel) => [answer, form(fields, "Check", show, cancel)]);
  show({});
}

function row(story, names) {
  const { title, status, reads, click_rate: rate } = story;
  const actions = status === "retracted" ? [putBack(story)]
    : Object.keys(ACTIONS).slice(status === "expired" ? -1 : 0).map((name) => button(name, () => askTo(name, story, names), title));
  const testable = status === "live" || status === "embargoed";
  return [
    about(title, STATUSES[status], story.section, story.sites.length && `on ${story.sites.join(", ")}`, when(story.published_at), counted(reads, "recent read"), rate !== null && `click rate ${percent(rate)}`),
    make("div.buttons", button("Why?", () => explain(story, names), title), testable && button("Headlines", () => (location.hash = path`headlines/${story.article_id}`), title), actions),
  ];
}

export async function stories() {
  const [names, results] = [await placementNames(), make("div")];
  const show = () => fill(results, async () => {
    const { stories: found, matches, warnings = [] } = await get("stories", search);
    const none = search.q || search.status ? "No story matches." : "No story has been published yet.";
    return [...warnings.map((text) => make("p.verdict.off", text)),
      matches > found.length && note(`The newest ${found.length} of ${counted(matches, "story", "stories")}.`),
      list("ul", found, (story) => row(story, names), none)];
  });
  const fields = [input("Headline, section, site, tag or id", "q", search.q, { type: "search" }),
    select("Status", "status", [["", "Any"], ...Object.entries(STATUSES)], search.status)];
  await show();
  return [make("h1", "Stories"), make("section", form(fields, "Search", (values) => show((search = values))), results)];
}
