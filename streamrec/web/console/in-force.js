// Everything that editors have in force, until when, whether it works, and a way to end each.

import { get, holds, path, replaceBoost } from "./api.js";
import { done } from "./feedback.js";
import { about, button, list, make, paged, section, warning } from "./parts.js";
import { putBack, unpin } from "./stories.js";
import { EVERYWHERE, boostWords, place, targetWords, untilWords, when } from "./words.js";

/** Each boost that holds, with its words and any warning. */
export const boostsOf = ({ name, placement, boost_warnings: warnings = [] }) =>
  Promise.all((placement.boosts ?? []).map((boost, number) => ({ name, boost, warned: warnings[number] })).filter(({ boost }) => holds(boost))
    .map(async (each) => ({ ...each, title: targetWords(each.boost, each.boost.article_id && (await get(path`stories/${each.boost.article_id}`)).title) })));

export const boostRows = (boosts, remove) => list("ul", boosts, (each) => [
  about(each.title, `${boostWords(each.boost)} ${place(each.name)}`, untilWords(each.boost), each.warned && warning(each.warned)),
  button("Remove", () => remove(each), each.title),
], "Nothing is boosted or buried.", ({ name, title }) => `${name} ${title}`);

const pinRows = (pins) => list("ul", pins, (pin) => [
  about(pin.title ?? pin.article_id, `Slot ${pin.slot} ${place(pin.placement)}`, untilWords(pin), (pin.warnings ?? []).map(warning)),
  unpin(pin.article_id, pin.title ?? pin.article_id, pin, pin.version),
], "Nothing is pinned.", (pin) => `${pin.placement} ${pin.article_id}`);

export async function inForce() {
  const [{ pins }, { placements }] = await Promise.all([get("pins"), get("placements")]);
  const link = (name) => make("a", { href: path`#placements/${name}` }, name);
  const running = placements.filter(({ placement }) => placement.variants?.length);
  const doubtful = placements.filter(({ warnings }) => warnings?.length);
  const removeBoost = async ({ name, boost }) => done("The boost is removed.", await replaceBoost(name, { target: boost, seen: boost, wasSaved: name !== EVERYWHERE }));
  return [
    make("h1", "In force"),
    doubtful.length > 0 && section("Settings to check", list("ul", doubtful, ({ name, warnings }) => about(link(name), warnings.map(warning)))),
    section("Pins", pinRows(pins)),
    section("Boosts", boostRows((await Promise.all(placements.map(boostsOf))).flat(), removeBoost)),
    section("Experiments", list("ul", running, ({ name, placement }) => about(link(name), placement.variants.map((each) => each.name).join(" against ")), "None is running.")),
    section("Taken down", await paged("taken down", async (offset) => {
      const { stories, matches } = await get("stories", { status: "retracted", offset });
      return [list("ul", stories, (story) => [about(story.title, story.section, when(story.published_at)), putBack(story)], "Nothing is taken down.", (story) => story.article_id), matches];
    })),
  ];
}
