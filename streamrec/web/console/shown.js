// What was shown in a day or a week, and what led to conversions.

import { get } from "./api.js";
import { form, remembering, select, valuesOf } from "./forms.js";
import { about, bar, empty, figure, fill, list, make, note, section, table, tally } from "./parts.js";
import { count, counted, percent, when } from "./words.js";

const named = ({ title, article_id: id }) => title ?? id;

function sections(rows) {
  const most = Math.max(...rows.flatMap(({ showings, stories, reads }) => [showings, stories, reads]));
  const cell = (share, colour) => [percent(share), bar(share / most, colour)];
  return table("table.bars", ["Section", "Of showings", "Of stories", "Of reads"],
    rows.slice(0, 30).map(({ section: name, showings, stories, reads }) => [name ?? "No section", cell(showings, "c0"), cell(stories, "c7"), cell(reads, "c1")]));
}

function conversions({ conversions: { total, credited, by_placement: placed, by_kind: kinds }, converting }) {
  if (!total) return empty("None was reported in this period.");
  const most = Math.max(...Object.values(placed));
  return [
    make("div.figures", Object.entries(kinds).map(([kind, number]) => figure(count(number), `${kind}, on all sites`)), figure(count(credited), "after a click on these lists", "c0")),
    make("h3", "Stories that led to them"), list("ol", converting, (story) => [about(named(story), story.section), tally(story.conversions, converting[0].conversions, "")], "None."),
    credited > 0 && table("table.bars", ["Placement", "Conversions"], Object.entries(placed).map(([name, number]) => [name || "No placement", [count(number), bar(number / most)]])),
  ];
}

function report(found) {
  const { showings, top_ten: top, unshown, unshown_count: unseen } = found;
  const share = (value) => (value === null ? "–" : percent(value));
  return [
    section("In all", make("div.figures", figure(count(showings), "showings"), figure(count(found.clicks), "clicks"),
      figure(share(found.top_ten_share), "went to the top ten stories"), figure(share(found.pinned_share), "were pinned or laid out by editors"),
      figure(count(unseen), `of ${counted(found.stories, "live story", "live stories")} shown to nobody`)),
    note(`From ${when(found.since)} to ${when(found.until)}. A showing is one story put before one reader. Mail counts only under its own placement.`)),
    make("div.columns",
      make("div",
        section("Sections", note("Each one’s share of what we showed, of the stories that were live, and of what was read from anywhere."), found.sections.length ? sections(found.sections) : empty("No story was live.")),
        section("Conversions", conversions(found))),
      make("div",
        section("Shown most", list("ol", top, (story) => [about(named(story), story.section, counted(story.clicks, "click")), tally(story.showings, top[0].showings, "showings")], "Nothing was shown.")),
        section("Shown to nobody", unseen > unshown.length && note(`The ${unshown.length} most read of ${count(unseen)}.`),
          list("ul", unshown, (story) => about(named(story), story.section, counted(story.reads, "read")), "Every live story was shown.")))),
  ];
}

export async function shown({ placements, labels }) {
  const any = (label, name, names) => select(label, name, [["", "All"], ...names.map((each) => [each, each])]);
  const fields = [select("Period", "period", [["today", "Today"], ["yesterday", "Yesterday"], ["week", "The last seven days"]]),
    labels.site.length > 0 && any("Site", "site", labels.site), any("Placement", "placement", placements)];
  const [results, chooser] = [make("div"), remembering("shown", form(fields))];
  chooser.onchange = () => fill(results, async () => report(await get("showings", valuesOf(chooser))));
  await chooser.onchange();
  return [make("h1", "What did we show?"), section("Choose", chooser), results];
}
