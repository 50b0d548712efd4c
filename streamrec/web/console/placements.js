// Lists placements, and edits one as a draft: its settings, boosts and experiment go live on Save.

import { change, find, get, path, savePlacement } from "./api.js";
import { Draft, hasDraft } from "./draft.js";
import { experiment } from "./experiment.js";
import { done, failed, redraw } from "./feedback.js";
import { folded, form, input, offering, period, remembering, select, until, valuesOf } from "./forms.js";
import { boostRows, boostsOf } from "./in-force.js";
import { changesIn, editorOf, logRows, versionOf } from "./log.js";
import { describe, optionFields } from "./options.js";
import { about, ask, button, list, make, note, section, warning } from "./parts.js";
import { preview } from "./preview.js";
import { TARGETS, when } from "./words.js";

export async function placements({ placements: names }) {
  const saved = new Map((await get("placements")).placements.map((each) => [each.name, each]));
  const row = (name) => {
    const { placement, warnings = [] } = saved.get(name) ?? {};
    const summary = placement ? [describe(placement), placement.boosts?.length > 0 && "With boosts", placement.variants?.length > 0 && "With an experiment"] : ["The site asks for it, and it has no settings yet"];
    return about(make("a", { href: path`#placements/${name}` }, name), ...summary, hasDraft(name) && make("span.mark.off", "You have a draft"), warnings.map(warning));
  };
  const name = input("Its name, as the site’s pages give it", "name", "", { required: true, maxLength: 256, pattern: ".*[^\\s*.].*" });
  return [
    make("h1", "Placements"),
    section("In use", note("A placement is one place on a page, such as the list under an article, or one newsletter."), list("ul", names, row, "There are none yet.")),
    section("Set up a placement", form([name], "Continue", (values) => (location.hash = path`placements/${values.name}`))),
  ];
}

async function publish(draft) {
  try {
    const saved = await savePlacement(draft.name, draft.placement, draft.version);
    draft.discard();
    done(`${draft.name} is saved, and live.`, { undo: saved.undo, warnings: [...(saved.warnings ?? []), ...(saved.boost_warnings ?? [])].filter(Boolean) }, `${draft.name} is saved.`);
  } catch (error) {
    failed(`${error.message} Your draft is kept.`);
  }
}

/** Whatever would have no effect is said first. */
async function save(draft, previewed) {
  const warnings = await previewed.warnings();
  if (!warnings.length) return publish(draft);
  ask("Save all the same?", draft.name, (cancel, close) => [warnings.map(warning), form([], "Save all the same", () => publish(draft).then(close), cancel)]);
}

/** What colleagues have saved since the draft was begun. */
async function meanwhile(draft) {
  if (draft.isEmpty || draft.begunAt === draft.version) return [];
  const entries = (await get("log", { placement: draft.name })).entries.filter((entry) => versionOf(entry) > draft.begunAt).reverse();
  return make("div.warning", { id: "meanwhile" },
    entries.map((entry) => make("p", `${editorOf(entry)} changed this after you began: ${changesIn(entry).join(" · ")}.`)),
    make("p", draft.version ? "Your draft now has their changes, and yours on top." : "If you save, it is set up again as it was, with your changes."));
}

async function boosts(draft, live, { labels }) {
  const fields = [
    select("Stories with this", "kind", Object.entries(TARGETS)),
    offering(input("Named", "label", "", { required: true }), (_, { elements }) => labels[elements.kind.value]),
    select("Show them", "factor", [[5, "Much more (×5)"], [2, "More (×2)"], [0.5, "Less (×0.5)"], [0.2, "Much less (×0.2)"], [0, "Only as a last resort"]], 2),
    period(),
  ];
  const adding = form(fields, "Add to the draft", ({ kind, label, factor, seconds }) => redraw(draft.addBoost({ [kind]: label, factor: Number(factor), until: until(seconds) })));
  const warnings = draft.boosts.map((boost) => live?.boost_warnings?.[draft.base.boosts?.indexOf(boost)]);
  const rows = await boostsOf({ name: draft.name, placement: { boosts: draft.boosts }, boost_warnings: warnings });
  return section("Boosts", boostRows(rows, ({ boost }) => redraw(draft.removeBoost(boost))),
    folded("Boost or bury a kind of story", false, remembering(`boost ${draft.name}`, adding, true)));
}

function history({ name, version }) {
  const goBack = (entry) => versionOf(entry) !== version && entry.action !== "delete" && button("Go back to this", async () =>
    done(`${name} is as it was on ${when(entry.changed_at)}.`, await change(["placement", name, version], "POST", "undo", { placement: name, to: versionOf(entry) })),
  changesIn(entry).join(" · "));
  return logRows(name, goBack).then((rows) => section("History", rows));
}

export async function placement(name, names) {
  const live = await find(path`placements/${name}`);
  const draft = new Draft(name, live);
  const [state, previewed] = [make("p", { id: "draft", role: "status" }), preview(draft, names)];
  const discard = button("Discard the draft", () => {
    const { changes } = draft;
    draft.discard();
    done("The draft is discarded.", { undo: async () => draft.set(changes) ?? {} });
  });
  const remove = live && button("Delete", async () => done(`${name} is deleted.`, await savePlacement(name, undefined, draft.version)));
  const saving = form([], "Save", () => save(draft, previewed), discard, remove);
  const settings = form(optionFields(draft.texts, { labels: names.labels, unset: "The usual" }));
  let timer;
  function showState() {
    [state.className, discard.hidden] = [draft.isEmpty ? "meta" : "mark off", draft.isEmpty];
    state.textContent = !draft.isEmpty ? "Draft: not live until you save" : live ? "This is what is live" : "Not saved yet";
  }
  settings.oninput = settings.onchange = () => {
    const before = JSON.stringify(draft.changes);
    showState(draft.type(valuesOf(settings)));
    if (before === JSON.stringify(draft.changes)) return;
    clearTimeout(timer);
    timer = setTimeout(previewed.refresh, 500);
  };
  showState();
  const [others, boosted, tested, past] = await Promise.all([meanwhile(draft), boosts(draft, live, names), experiment(draft, names), history(draft)]);
  return [make("div.top", make("h1", name), state, saving), others,
    make("div.columns", make("div", section("Settings", draft.isEmpty && live?.warnings?.map(warning), settings), boosted, tested), make("div", previewed, past))];
}
