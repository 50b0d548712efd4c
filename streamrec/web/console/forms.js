// Fields and forms. What is typed is kept in the tab until it has been used.

import { get } from "./api.js";
import { make } from "./parts.js";
import { when } from "./words.js";

const PERIODS = [[3600, "1 hour"], [10800, "3 hours"], [21600, "6 hours"], [43200, "12 hours"], [86400, "1 day"], [604800, "1 week"]];
let lists = 0;

export const kept = (name) => JSON.parse(sessionStorage.getItem(`typed ${name}`));
export const keep = (name, value) => (value ? sessionStorage.setItem(`typed ${name}`, JSON.stringify(value)) : sessionStorage.removeItem(`typed ${name}`));
export const valuesOf = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));

export const input = (label, name, value, more = {}) =>
  make("label", make("span", label), make("input", { name, value: value ?? "", autocomplete: "off", ...more }));

// `choices` are pairs of a value and its words. A value that is set and not among them is kept.
export function select(label, name, choices, value = choices[0][0]) {
  const all = choices.some(([each]) => String(each) === String(value)) ? choices : [...choices, [value, String(value)]];
  const options = all.map(([each, words]) => make("option", { value: each, selected: String(each) === String(value) }, words));
  return make("label", make("span", label), make("select", { name }, options));
}

export const period = () => select("For", "seconds", PERIODS, 10800);
export const until = (seconds) => new Date(Date.now() + 1000 * seconds).toISOString();

/** Has a field offer what `suggest` gives for its text: values, or pairs of a value and a note. */
export function offering(field, suggest) {
  const [box, choices] = [field.querySelector("input"), make("datalist", { id: `choices-${lists++}` })];
  box.setAttribute("list", choices.id);
  field.append(choices);
  async function offer() {
    const [text, found] = [box.value, await suggest(box.value, box.form)];
    if (text === box.value) choices.replaceChildren(...found.map((each) => [each].flat()).map(([value, label = ""]) => make("option", { value }, label)));
  }
  for (const type of ["focus", "input"]) box.addEventListener(type, offer);
  return field;
}

const picked = new Map(); // ids, by the headline that was offered
const search = (q) => get("stories", { q }).then(({ stories }) => stories);

/** A field for a story's headline. `storyNamed` gives the id for its text. */
export const storyField = (label, name) => offering(input(label, name, "", { placeholder: "words of its headline" }), async (text) => {
  const found = picked.has(text) ? [] : (await search(text && `${text}*`).catch(() => [])).slice(0, 10).reverse();
  for (const { title, article_id: id } of found) picked.set(title, id);
  return found.reverse().map(({ title, published_at: time }) => [title, when(time)]);
});

export async function storyNamed(text) {
  if (!text || picked.has(text)) return picked.get(text);
  const found = await search(text);
  const story = found.length === 1 ? found[0] : found.find(({ title, article_id: id }) => [title, id].includes(text));
  if (!story) throw new Error(found.length ? `Several stories match “${text}”. Pick one from the list.` : `No story matches “${text}”.`);
  return story.article_id;
}

/** A part that folds away. It stays as the editor left it. */
export function folded(summary, open, ...children) {
  const made = make("details", { open: kept(`open ${summary}`)?.open ?? open }, make("summary", summary), ...children);
  made.firstChild.onclick = () => keep(`open ${summary}`, { open: !made.open });
  return made;
}

// `submit` gets the fields' values. If it fails, the form shows why.
export function form(fields, action, submit, ...otherButtons) {
  const error = make("p.error", { role: "alert" });
  const buttons = make("div.buttons", action && make("button", { type: "submit" }, action), otherButtons);
  const made = make("form", make("div.fields", fields), error, buttons);
  made.onsubmit = async (event) => {
    event.preventDefault();
    if (made.ariaBusy === "true") return;
    [made.ariaBusy, error.textContent] = ["true", ""];
    try {
      await submit(valuesOf(made));
      made.dispatchEvent(new Event("used"));
    } catch (refusal) {
      error.textContent = refusal.message;
    }
    made.ariaBusy = "false";
  };
  return made;
}

/** The form gets back what was typed in it. A `spent` one starts afresh once it has been submitted. */
export function remembering(name, form, spent = false) {
  for (const [field, value] of Object.entries(kept(name) ?? {})) {
    const control = form.elements[field];
    if (control && (!control.options || [...control.options].some((option) => option.value === value))) control.value = value;
  }
  for (const type of ["input", "change"]) form.addEventListener(type, () => keep(name, valuesOf(form)));
  if (spent) form.addEventListener("used", () => keep(name, null));
  return form;
}
