// Finds stories, says why each is or is not served, and pins, boosts, buries or takes one down.

import { change, get, path, replaceBoost } from "./api.js";
import { done } from "./feedback.js";
import { form, input, period, remembering, select, until, valuesOf } from "./forms.js";
import { about, ask, button, fill, list, make, note, paged, section, warning } from "./parts.js";
import { EVERYWHERE, boostWords, counted, inLocalTime, percent, place, when } from "./words.js";

const STATUSES = { live: "Live", embargoed: "Under embargo", expired: "Expired", retracted: "Taken down" };
const where = (names, first = "Everywhere") => select("Where", "placement", [["", first], ...names.map((name) => [name, name])]);

async function setTakenDown({ article_id: id, versions }, down) {
  const result = await change(["takedown", id, versions.takedown], down ? "PUT" : "DELETE", path`takedowns/${id}`);
  // A story that the CMS retracted comes back through the articles role, a moment later.
  for (let tries = 0; tries < 25; tries++) {
    if (((await get(path`stories/${id}`)).status === "retracted") === down) return result;
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
  throw new Error("It has been sent, but has not taken effect yet. Tell whoever runs the service.");
}

export const putBack = (story) =>
  button("Put back", async () => done(`“${story.title}” is back.`, await setTakenDown(story, false), "It is no longer taken down, but it is not served."), story.title);

export const unpin = (id, title, { placement }, version, words = "Unpin") => button(words, async () =>
  done(`“${title}” is no longer pinned ${place(placement)}.`, await change(["pins", id, version], "DELETE", path`pins/${id}`, undefined, { placement: placement ?? EVERYWHERE })), title);

// Each has the fields that it asks for, and does its work with their values.
const ACTIONS = {
  Pin: {
    fields: (names) => [input("In slot", "slot", 1, { type: "number", min: 1, max: 100, required: true }), where(names), period()],
    async act({ article_id: id, title, versions }, { slot, placement, seconds }) {
      const pin = await change(["pins", id, versions.pins], "PUT", path`pins/${id}`, { slot, placement, seconds });
      return [`“${title}” is pinned to slot ${slot} ${place(placement)} until ${when(pin.until)}.`, pin, "The pin is stored, but take care."];
    },
  },
  Boost: {
    fields: (names) => [select("By", "factor", [[1.5, "A little (×1.5)"], [2, "Double (×2)"], [5, "A lot (×5)"]], 2), where(names), period()],
    act: (story, values, saved) => boost(story, values, saved, "boosted"),
  },
  Bury: {
    fields: (names) => [where(names), period()],
    note: "It will be shown only where nothing else is left.",
    act: (story, values, saved) => boost(story, { ...values, factor: 0 }, saved, "buried"),
  },
  "Take down": {
    fields: () => [],
    note: "It will not be recommended anywhere until you put it back. Its own page stays up.",
    act: async (story) => [`“${story.title}” is taken down.`, await setTakenDown(story, true)],
  },
};

async function boost({ article_id: id, title, boosts }, { factor, placement, seconds }, saved, word) {
  const [name, added] = [placement || EVERYWHERE, { article_id: id, factor: Number(factor), until: until(seconds) }];
  const result = await replaceBoost(name, { target: added, seen: boosts[name], added, wasSaved: saved.includes(placement) });
  return [`“${title}” is ${word} ${place(placement)} until ${when(added.until)}.`, result, "It is stored, but changes nothing."];
}

const marksOf = ({ status, entitlement, pins, boosts }) => [
  status !== "live" && STATUSES[status], entitlement && `Paywalled: ${entitlement}`,
  ...pins.map(({ slot, placement }) => `Pinned to slot ${slot} ${place(placement)}`),
  ...Object.entries(boosts).map(([name, each]) => `${boostWords(each)} ${place(name)}`),
].filter(Boolean);

function askTo(name, story, names, saved) {
  const action = ACTIONS[name];
  ask(name, story.title, (cancel, close) => [note(action.note), form(action.fields(names), name, async (values) => {
    const result = await action.act(story, values, saved).catch(async (error) => {
      if (!error.isStale) throw error;
      // The editor is shown what their colleague did, and so has now seen that version.
      story = (await get("stories", { q: story.article_id })).stories.find((each) => each.article_id === story.article_id) ?? story;
      throw new Error(`${error.message} The story is now: ${marksOf(story).join("; ") || "live, with no pin or boost"}. Nothing of yours was saved.`);
    });
    close();
    done(...result);
  }, cancel)]);
}

function explain(story, names) {
  const answer = make("div", { role: "status" });
  const show = (values) => fill(answer, async () => make("p.verdict", inLocalTime((await get(path`stories/${story.article_id}`, values)).why)));
  const fields = [where(names, "With no placement"), input("For this reader (optional)", "user_id")];
  ask("Is it being served?", story.title, (cancel) => [answer, form(fields, "Check", show, cancel)]);
  show({});
}

function row(story, names, saved) {
  const { article_id: id, title, status, reads, click_rate: rate, pins } = story;
  const actions = status === "retracted" ? [putBack(story)]
    : Object.keys(ACTIONS).slice(status === "expired" ? -1 : 0).map((name) => button(name, () => askTo(name, story, names, saved), title));
  const testable = status === "live" || status === "embargoed";
  return [
    about(title, story.section, story.sites.length > 0 && `on ${story.sites.join(", ")}`, when(story.published_at), counted(reads, "recent read"),
      rate !== null && `click rate ${percent(rate)} in the top slot`, marksOf(story).map((mark) => make("span.mark", mark))),
    make("div.buttons", button("Why?", () => explain(story, names), title), testable && button("Headlines", () => (location.hash = path`headlines/${id}`), title),
      pins.map((pin) => unpin(id, title, pin, story.versions.pins, pins.length > 1 ? `Unpin ${place(pin.placement)}` : "Unpin")), actions),
  ];
}

export async function stories({ placements: names }) {
  const [results, saved] = [make("div"), (await get("placements")).placements.map(({ name }) => name)];
  const show = (search) => fill(results, () => paged(`stories ${JSON.stringify(search)}`, async (offset) => {
    const { stories: found, matches, warnings = [] } = await get("stories", { ...search, offset });
    const none = search.q || search.status ? "No story matches." : "No story has been published yet.";
    return [[...warnings.map(warning), list("ul", found, (story) => row(story, names, saved), none, (story) => story.article_id)], matches];
  }));
  const fields = [input("Words, or an id", "q", "", { type: "search", placeholder: "ferry \"cup final\" elect*" }),
    select("Status", "status", [["", "Any"], ...Object.entries(STATUSES)])];
  const search = remembering("search", form(fields, "Search", show));
  await show(valuesOf(search));
  return [make("h1", "Stories"), section("Find a story", search, results)];
}
