// The settings of a placement or a variant, as a form's fields and back.

import { folded, input, offering, select } from "./forms.js";
import { make } from "./parts.js";
import { FIELDS, MODES } from "./words.js";

const split = (text) => text.split(",").map((part) => part.trim()).filter(Boolean);

// Each kind has a `field`, and turns a value to its `text` and back. `words` are for a summary.
const plain = { field: input, text: String, read: String };
const number = (min) => ({ ...plain, field: (...field) => input(...field.slice(0, 3), { type: "number", min, max: 100 }), read: Number });
const choice = (choices, read) => ({
  field: (label, name, text, { unset }) => select(label, name, [["", unset], ...choices], text),
  text: String, read, words: (value) => choices.find(([each]) => each === value)?.[1],
});
const labels = (facet) => ({
  field: (label, name, text, { labels: known }) => offering(input(label, name, text, { placeholder: "one, another" }), (typed) => {
    const earlier = typed.includes(",") ? `${typed.slice(0, typed.lastIndexOf(","))}, ` : "";
    return known[facet].map((each) => earlier + each);
  }),
  text: (value) => value.join(", "), read: split,
});
const span = (example) => ({
  field: (label, name, text) => input(label, name, text, { placeholder: `such as ${example}` }),
  text: (value) => (typeof value === "number" ? `${value}s` : value),
  read(text) {
    if (/^[\d.,\s]+$/.test(text)) throw new Error(`give a unit, such as ${text}h for hours or ${text}d for days`);
    return text;
  },
});
const goals = {
  field: (label, name, text, { labels: known }) =>
    offering(input(label, name, text, { placeholder: "subscription 200" }), () => known.kind.map((kind) => `${kind} 200`)),
  text: (value) => Object.entries(value).map((goal) => goal.join(" ")).join(", "),
  read: (text) => Object.fromEntries(split(text).map((goal) => {
    const [, kind, worth] = goal.match(/^(.+?)[\s:=]+([\d.]+)$/) ?? [];
    if (!kind) throw new Error("give each with its worth, such as subscription 200");
    return [kind, Number(worth)];
  })),
};

const GROUPS = {
  "": {
    mode: choice(Object.entries(MODES), String), count: number(1), max_age: span("12h"), sections: labels("section"), exclude_sections: labels("section"),
    show_locked: choice([[false, "For subscribers only"], [true, "For all, as teasers"]], (text) => text === "true"),
  },
  "More filters": {
    tags: labels("tag"), exclude_tags: labels("tag"), authors: labels("author"), exclude_authors: labels("author"),
    languages: labels("language"), exclude_languages: labels("language"),
    site: { ...plain, field: (label, name, text, { labels: known }) => offering(input(label, name, text), () => known.site) },
    max_per_section: number(0), variety: choice([[0, "None"], [0.1, "A little"], [0.2, "Some"], [0.5, "A lot"]], Number),
  },
  "Conversions and mail": { goals, attribution_window: span("2d"), repeat_after: span("7d") },
};
const OPTIONS = Object.assign({}, ...Object.values(GROUPS));

/** The text of every field, for these options. */
export const textsOf = (options) =>
  Object.fromEntries(Object.entries(OPTIONS).map(([name, kind]) => [name, name in options ? kind.text(options[name]) : ""]));

/** `context` has the `labels` that are in use, and the wording for a choice that is left `unset`. */
export const optionFields = (texts, context) => Object.entries(GROUPS).map(([group, kinds]) => {
  const fields = Object.entries(kinds).map(([name, kind]) => kind.field(FIELDS[name], name, texts[name] ?? "", context));
  return group ? folded(group, Object.keys(kinds).some((name) => texts[name]), make("div.fields", fields)) : fields;
});

/** These options, but for the fields that have a text. An empty one unsets its option. */
export function withTexts(options, texts) {
  const read = { ...options };
  for (const name of Object.keys(OPTIONS).filter((each) => each in texts)) {
    try {
      if (texts[name]) read[name] = OPTIONS[name].read(texts[name]);
      else delete read[name];
    } catch (error) {
      throw new Error(`${FIELDS[name]}: ${error.message}.`);
    }
  }
  return read;
}

export const describe = (options) => Object.keys(FIELDS).filter((name) => name in options).map((name) => {
  const [kind, value] = [OPTIONS[name] ?? plain, options[name]];
  return `${FIELDS[name].split(/,| \(/)[0]}: ${kind.words?.(value) ?? kind.text(value)}`;
});
