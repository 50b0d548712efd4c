// Lists placements, and shows one: its settings, a preview, its experiment and its history.

import { EVERYWHERE, call, changeBoosts, find, get, path, savePlacement } from "./api.js";
import { experiment } from "./experiment.js";
import { boostRows } from "./in-force.js";
import { TARGETS, describe, inEditorsWords, optionFields, readOptions } from "./options.js";
import { about, button, done, fill, form, input, list, loaded, make, note, section, select, when } from "./parts.js";
import { period, until } from "./stories.js";

const ACTIONS = { set: "Saved", delete: "Deleted", undo: "Undone", promote: "Winner promoted" };
const summary = (placement) => [...describe(placement), placement.boosts?.length && "With boosts", placement.variants?.length && "With an experiment"];

export async function placements() {
  const all = (await get("placements")).placements.filter(({ name }) => name !== EVERYWHERE);
  const row = ({ name, placement }) => about(make("a", { href: path`#placements/${name}` }, name), ...summary(placement));
  const name = input("Its name, as the site’s pages give it", "name", "", { required: true, maxLength: 256, pattern: ".*[^\\s*.].*" });
  return [
    make("h1", "Placements"),
    make("section", note("A placement is one place on a page, such as the list under an article."), list("ul", all, row, "There are none yet.")),
    section("Set up a placement", form([name], "Continue", (values) => (location.hash = path`placements/${values.name}`))),
  ];
}

function settings(name, placement, version) {
  const remove = version && button("Delete", async () => done(`${name} is deleted.`, await savePlacement(name, undefined, version)));
  return section("Settings", form(optionFields(placement, "The usual"), "Save", async (values) => {
    done(`${name} is saved.`, await savePlacement(name, readOptions(values, placement), version).catch(inEditorsWords));
  }, remove));
}

function preview(name, { variants, mode }) {
  const slate = make("div");
  const show = ({ variant, entitlements, ...visit }) => fill(slate, async () => {
    const asked = { ...visit, placement: name, entitlements: entitlements ? entitlements.split(",") : [] };
    const { slates: [{ items }] } = await call("POST", "previews", asked, { variant });
    return list("ol", items, (item) => about(item.title, item.section, item.why.text), "No live story fits these settings.");
  });
  const fields = [
    input("As this reader", "user_id", "", { placeholder: "a new reader" }),
    input("On this story’s page", "article_id", "", { placeholder: mode === "related" ? "its id" : "none" }),
    input("On this site", "site", "", { placeholder: "as in the settings" }),
    input("With this subscription", "entitlements", "", { placeholder: "none" }),
    variants?.length && select("In this variant", "variant", variants.map(({ name }) => [name, name])),
  ];
  show({ variant: variants?.[0]?.name });
  return section("Preview", note("Of the saved settings. It counts for nothing, and changes nobody’s history."), form(fields, "Preview", show), slate);
}

async function boosts(name, placement) {
  const fields = [
    select("Stories with this", "kind", Object.entries(TARGETS)), input("Named", "label", "", { required: true }),
    select("Show them", "factor", [[5, "Much more (×5)"], [2, "More (×2)"], [0.5, "Less (×0.5)"], [0.2, "Much less (×0.2)"], [0, "Only as a last resort"]], 2),
    period(),
  ];
  const add = form(fields, "Add", async ({ kind, label, factor, seconds }) => {
    const added = { [kind]: label, factor: Number(factor), until: until(seconds) };
    done(`The ${TARGETS[kind].toLowerCase()} “${label}” has a boost in ${name}.`, await changeBoosts(name, (held) => [...held, added]));
  });
  return section("Boosts", await boostRows([{ name, placement }]), make("details", make("summary", "Boost or bury a kind of story"), add));
}

function history(name, latest) {
  const row = ({ version, changed_at: time, action, placement }) => [
    about(`${ACTIONS[action]}, ${when(time)}`, ...summary(placement ?? {})),
    version !== latest && placement && button("Go back to this", async () => {
      await call("POST", "undo", { placement: name, to: version });
      done(`${name} is as it was on ${when(time)}.`, () => call("POST", "undo", { placement: name }));
    }),
  ];
  return section("History", loaded(async () => list("ul", (await get("changes", { placement: name })).placements, row, "Nothing has been saved yet.")));
}

export async function placement(name) {
  const { placement, version } = (await find(path`placements/${name}`)) ?? { placement: {}, version: 0 };
  return [make("h1", name), make("div.columns",
    make("div", settings(name, placement, version), await experiment(name, placement, version), await boosts(name, placement)),
    make("div", preview(name, placement), history(name, version)))];
}
