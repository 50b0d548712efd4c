// Who changed what, with an undo for each entry.

import { get, undoEntry } from "./api.js";
import { done } from "./feedback.js";
import { describe } from "./options.js";
import { about, button, list, make, note, paged, section } from "./parts.js";
import { EVERYWHERE, FIELDS, boostWords, place, sentence, targetWords, untilWords, when } from "./words.js";

export const versionOf = (entry) => Number(entry.id.split(":")[1]);

function difference({ kind }, { field, before, after, title }) {
  if (field === "pin") return after ? `Pinned to slot ${after.slot} ${place(after.placement)} ${untilWords(after)}` : `Unpinned ${place(before.placement)}`;
  if (field === "boost") return `${targetWords((after ?? before)[0], title && `“${title}”`)}: ${after ? `${boostWords(after[0])} ${untilWords(after[0])}`.toLowerCase() : "no longer boosted or buried"}`;
  if (field === "variants") return after ? `Experiment: ${after.map(({ name }) => name).join(" against ")}` : "The experiment ended";
  if (kind === "takedown") return after ? "Taken down" : "Put back";
  if (kind === "headlines") {
    if (after?.winner !== before?.winner && (after?.winner || before?.winner)) return after?.winner ? "A winner was fixed" : "The test goes on";
    if (after?.withdrawn > (before?.withdrawn ?? 0)) return "A headline was withdrawn";
    return after?.headlines.length ? `Testing ${after.headlines.map((each) => `“${each}”`).join(", ")}` : "The test is as it was";
  }
  if (field === "whole") return after ? "Set up" : "Deleted";
  return after === null ? `${FIELDS[field]}: no longer set` : describe({ [field]: after })[0];
}

/** What an entry changed, in a few phrases. */
export function changesIn(entry) {
  if (entry.kind === "key") return [entry.action === "give" ? "Was given a key" : "Their key was withdrawn"];
  const whole = entry.differences.filter(({ field }) => field === "whole");
  const rest = whole[0]?.after === null ? [] : entry.differences.filter((each) => !whole.includes(each));
  return [...whole, ...rest].map((each) => difference(entry, each));
}

export const editorOf = (entry) => entry.editor ?? "Someone with the shared key";

/** `more` gives an entry's other buttons. */
export const logRows = (placement, more = () => []) => paged(`log ${placement}`, async (offset) => {
  const { entries, total } = await get("log", { placement, offset });
  const row = (entry) => {
    const subject = entry.title ?? (entry.name === EVERYWHERE ? "Boosts everywhere" : entry.name);
    const summary = changesIn(entry).join(" · ") || "Nothing changed";
    const undo = async () => done("That has been undone.", { warnings: (await undoEntry(entry.id)).warnings });
    return [
      about(placement ? summary : subject, !placement && summary, `${editorOf(entry)}${entry.action === "undo" ? " undid a change" : ""}, ${when(entry.changed_at)}`,
        entry.cannot_undo && make("span.meta", `No undo: ${sentence(entry.cannot_undo)}`)),
      make("div.buttons", !entry.cannot_undo && button("Undo", undo, `${subject}: ${summary}`), more(entry)),
    ];
  };
  return [list("ul", entries, row, "Nothing has been changed yet.", (entry) => entry.id), total];
});

export const log = async () =>
  [make("h1", "Log"), section("Changes", note("Undo takes back that one change, and leaves later ones as they are."), await logRows())];
