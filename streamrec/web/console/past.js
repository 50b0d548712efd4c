// Says why a reader got the stories that they got.

import { get } from "./api.js";
import { form, input, remembering, select } from "./forms.js";
import { about, empty, fill, list, make, note, section } from "./parts.js";
import { when } from "./words.js";

const reaction = ({ clicked, dwell_ms: ms }) => clicked && (ms ? `Clicked, and read for ${Math.round(ms / 1000)} s` : "Clicked");

const slate = ({ time, placement, variant, visit_id: id, items }) =>
  section([when(time), placement, variant && `variant “${variant}”`].filter(Boolean).join(" · "), note(`Visit ${id}`),
    list("ol", items, (item) => about(item.title ?? item.article_id, item.why, reaction(item)), "No story was served."));

export async function past() {
  const results = make("div");
  const fields = [
    select("Look up", "kind", [["user_id", "A reader"], ["visit_id", "A visit"]]), input("With this id", "id", "", { required: true }),
    select("In the last", "within", [["1h", "Hour"], ["2d", "Two days"], ["7d", "Week"]], "2d"),
  ];
  const show = ({ kind, id, within }) => fill(results, async () => {
    const { slates } = await get("past-slates", { [kind]: id, within });
    return slates.length ? slates.map(slate) : empty("Nothing was served to them in that time, or they have been erased.");
  });
  return [make("h1", "Past slates"), section("Find them", remembering("past", form(fields, "Look up", show)), note("On a busy site, a long period takes a while.")), results];
}
