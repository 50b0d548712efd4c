// Adds an experiment to a placement's draft, shows a running one's result, and ends it.

import { change, find, path } from "./api.js";
import { done, redraw } from "./feedback.js";
import { folded, form, input, remembering, select, valuesOf } from "./forms.js";
import { describe, optionFields, withTexts } from "./options.js";
import { about, button, list, make, note, section, table } from "./parts.js";
import { count, percent, when } from "./words.js";

const CONTROL = "current";

function outcome({ variants, control, metric, ...result }) {
  const gain = ({ lift, low, high }) => ((lift ?? low) === null ? "–" : [
    lift !== null && percent(lift, true),
    low !== null && make("span.meta", `${percent(low, true)} ${high === null ? "or more" : `to ${percent(high, true)}`}`),
  ]);
  const rows = Object.entries(variants).map(([name, its]) => [name, count(its.visits), its.ctr === null ? "–" : (100 * its.ctr).toFixed(1),
    its.seconds_per_visit ? `${its.seconds_per_visit.toFixed(1)} s` : "–", count(its.conversions), name === control ? "–" : gain(its)]);
  return [
    note(result.ended_at ? `The last one ran from ${when(result.started_at)} to ${when(result.ended_at)}.` : `Running since ${when(result.started_at)}. You may look as often as you like.`),
    make(result.split_is_off ? "p.warning" : "p.verdict", result.verdict),
    table("table", ["Variant", "Visits", "Clicks for 100 visits", "Reading for a visit", "Conver\u00adsions", `Gain in ${metric}`], rows),
  ];
}

const variantRows = (variants, action) => list("ul", variants, (variant) => [
  about(variant.name, `${Math.round(100 * variant.share)}% of readers`, describe(variant).join(" · ") || "As the settings above"), action?.(variant),
], "", ({ name }) => name);

const ending = ({ name, version }, winner) => ({ name: variant }) => button(variant === winner ? "End with the winner" : "End with this one", async () =>
  done(`Every reader of ${name} now gets “${variant}”.`, await change(["placement", name, version], "POST", "promotions", { placement: name, variant })), variant);

function start(draft, { labels }) {
  const fields = [
    input("Call it", "name", "trial", { required: true }),
    select("Try it on", "share", [[0.5, "Half of readers"], [0.2, "One in five"], [0.1, "One in ten"]]),
    optionFields({}, { labels, unset: "As now" }),
  ];
  const adding = form(fields, "Add to the draft", ({ name, share, ...texts }) => {
    const changes = withTexts({}, texts);
    if (!Object.keys(changes).length) throw new Error("Change at least one setting.");
    if (name === CONTROL) throw new Error(`Call it something else: “${CONTROL}” is what it is compared with.`);
    draft.set({ variants: [{ name: CONTROL, share: 1 - share }, { name, share: Number(share), ...changes }] });
    redraw();
  });
  return folded("Set up an experiment", false, note("Fill in only what should differ from the settings above."), remembering(`experiment ${draft.name}`, adding, true));
}

export async function experiment(draft, names) {
  const judge = remembering(`metric ${draft.name}`, form([select("Judge it by", "metric", [["clicks", "Clicks"], ["conversions", "Conversions"]])]));
  judge.onchange = redraw;
  const [result, planned] = [await find(path`experiments/${draft.name}`, valuesOf(judge)), draft.changes.variants];
  return section("Experiment", result ? [judge, outcome(result)] : note("Compare two settings on separate readers."),
    planned ? [note("This one starts when you save."), variantRows(planned), button("Leave it out", () => redraw(draft.set({ variants: undefined })))]
      : draft.base.variants?.length ? variantRows(draft.base.variants, ending(draft, result?.winner)) : start(draft, names));
}
