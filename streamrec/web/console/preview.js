// What a reader would get from a placement: as it is live, and as its draft has it.

import { call } from "./api.js";
import { form, input, offering, remembering, select, storyField, storyNamed, valuesOf } from "./forms.js";
import { about, fill, list, make, note, section, warning } from "./parts.js";

/** The section has `refresh`, and `warnings`, which gives all that the editor should know before saving. */
export function preview(draft, { labels }) {
  const variants = draft.changes.variants ?? draft.base.variants ?? [];
  const fields = [
    input("As this reader", "user_id", "", { placeholder: "a new reader" }), storyField("On this story’s page", "story"),
    labels.site.length > 0 && select("On this site", "site", [["", "As in the settings"], ...labels.site.map((name) => [name, name])]),
    labels.entitlement.length > 0 && offering(input("With this subscription", "entitlements", "", { placeholder: "none" }), () => labels.entitlement),
    variants.length > 0 && select("In this variant", "variant", [["", "The reader’s own"], ...variants.map(({ name }) => [name, name])]),
  ];
  const slates = make("div");
  const asker = remembering(`preview ${draft.name}`, form(fields, "Preview", () => refresh()));

  async function ranked(placement) {
    const { story, variant, entitlements, ...visit } = valuesOf(asker);
    const asked = { ...visit, visit_id: "preview", placement: draft.name, article_id: await storyNamed(story), entitlements: entitlements?.split(","), draft: placement };
    const { slates: [slate], warnings } = await call("POST", "previews", asked, { variant });
    return { ...slate, warnings };
  }

  const column = (heading, { items, variant }, other) => make("div", { key: heading }, make("h3", [heading, variant && `variant “${variant}”`].filter(Boolean).join(", ")),
    list("ol", items, (item) => about(item.title, item.section, item.why.text,
      other?.items.every((each) => each.article_id !== item.article_id) && make("span.mark", "New here")), "No story fits these settings."));

  const refresh = () => fill(slates, async () => {
    const [live, drafted] = await Promise.all([ranked(), draft.isEmpty ? null : ranked(draft.placement)]);
    return [...(drafted ?? live).warnings.map(warning), make("div.columns.narrow", column("Live", live), drafted && column("Draft", drafted, live))];
  });
  const warnings = async () => (await call("POST", "previews", { placement: draft.name, draft: draft.placement })).warnings;
  refresh();
  return Object.assign(section("Preview", note("It counts for nothing, and changes nobody’s history."), asker, slates), { refresh, warnings });
}
