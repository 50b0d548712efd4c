// The settings of a placement or a variant, as a form's fields and back.

import { input, select } from "./parts.js";

export const MODES = { personal: "Picked for each reader", related: "Related to the page", "most-read": "Most read", latest: "Latest", given: "As the page lays them out" };
export const TARGETS = { section: "Section", tag: "Tag", author: "Author", language: "Language", entitlement: "Subscription" }; // of a boost
const VARIETIES = [[0, "None"], [0.1, "A little"], [0.2, "Some"], [0.5, "A lot"]];
const labels = (text) => text.split(",").map((label) => label.trim()).filter(Boolean);
const number = (min) => ({ type: "number", min, max: 100 });

// Each has its label, a field for its value, and a function from the field's text.
const OPTIONS = {
  mode: ["Stories", (...field) => choice(...field, Object.entries(MODES)), String],
  count: ["Slots", (label, name, value) => input(label, name, value, number(1)), Number],
  site: ["Site, if the page names none", (label, name, value) => input(label, name, value), String],
  sections: ["Only these sections", listed, labels],
  exclude_sections: ["Never these sections", listed, labels],
  tags: ["Only these tags", listed, labels],
  exclude_tags: ["Never these tags", listed, labels],
  authors: ["Only these authors", listed, labels],
  exclude_authors: ["Never these authors", listed, labels],
  languages: ["Only these languages", listed, labels],
  exclude_languages: ["Never these languages", listed, labels],
  max_age: ["No older than", (label, name, value) => input(label, name, value, { placeholder: "such as 12h" }), String],
  max_per_section: ["Most from one section", (label, name, value) => input(label, name, value, number(0)), Number],
  variety: ["Variety", (...field) => choice(...field, VARIETIES), Number],
  show_locked: ["Paywalled stories", (...field) => choice(...field, [[false, "For subscribers only"], [true, "For all, as teasers"]]), (text) => text === "true"],
};

function listed(label, name, value) {
  return input(label, name, value?.join(", "), { placeholder: "with commas between" });
}

function choice(label, name, value, unset, choices) {
  return select(label, name, [["", unset], ...choices], value ?? "");
}

// `unset` is the wording for a choice that is left open.
export const optionFields = (options, unset) =>
  Object.entries(OPTIONS).map(([name, [label, field]]) => field(label, name, options[name], unset));

// What the form has no field for, or did not change, stays as it is in `options`.
export function readOptions(values, options = {}) {
  const read = { ...options };
  for (const [name, [, , parse]] of Object.entries(OPTIONS)) {
    if (values[name] === [options[name] ?? []].flat().join(", ")) continue;
    if (values[name]) read[name] = parse(values[name]);
    else delete read[name];
  }
  return read;
}

export function describe(options) {
  const words = (name, value) => ({
    mode: MODES[value],
    variety: `Variety: ${VARIETIES.find(([each]) => each === value)?.[1].toLowerCase() ?? value}`,
    show_locked: value ? "Paywalled stories as teasers" : "Paywalled stories for subscribers only",
  })[name] ?? `${OPTIONS[name][0]}: ${[value].flat().join(", ")}`;
  return Object.keys(OPTIONS).filter((name) => name in options).map((name) => words(name, options[name]));
}

// A refusal begins with a field's name in the API. This gives the form's own word for it.
export function inEditorsWords(error) {
  const [, name, cause] = error.message.match(/^(?:variants\[\d+\]\.)?(\w+)[^:]*: (.*)$/s) ?? [];
  throw OPTIONS[name] ? new Error(`${OPTIONS[name][0]}: ${cause}`) : error;
}
