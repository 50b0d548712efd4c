// Numbers, times and the API's messages, in an editor's words and local time.

export const EVERYWHERE = "*"; // the placement whose boosts hold on every slate

export const count = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${Math.round(number) === 1 ? one : many}`;
export const percent = (share, signed) => `${signed && share > 0 ? "+" : ""}${(100 * share).toFixed(1)}%`;
export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString(undefined, { timeStyle: "short" });
export const place = (name) => (!name || name === EVERYWHERE ? "everywhere" : `in ${name}`);
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;

export function duration(seconds) {
  if (seconds < 1) return `${+(1000 * seconds).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

export const inLocalTime = (text) => text.replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, when);

export const MODES = {
  personal: "Picked for each reader", related: "Related to the page", "most-read": "Most read", latest: "Latest",
  following: "What the reader follows", given: "As the page lays them out",
};
export const TARGETS = { section: "Section", tag: "Tag", author: "Author", language: "Language", entitlement: "Subscription" }; // of a boost
export const FIELDS = {
  mode: "Stories", count: "Slots", site: "Site, if the page names none", max_age: "No older than",
  sections: "Only these sections", exclude_sections: "Never these sections", tags: "Only these tags", exclude_tags: "Never these tags",
  authors: "Only these authors", exclude_authors: "Never these authors", languages: "Only these languages", exclude_languages: "Never these languages",
  max_per_section: "Most from one section", variety: "Variety", show_locked: "Paywalled stories",
  goals: "Conversions to seek, each worth so many clicks", attribution_window: "Clicks count for (over 2h makes it a mail)", repeat_after: "Repeat no story for",
  alpha: "Weight of the bonus for untried stories", explore: "Share of slots filled at random",
};
const OTHER_FIELDS = { name: "The name", boosts: "A boost", title: "The headline", image_url: "The image’s address", slot: "The slot", user_id: "The reader" };

export const boostWords = ({ factor }) => (factor ? `${factor < 1 ? "Lowered" : "Boosted"} ×${factor}` : "Buried");
export const untilWords = ({ until }) => (until ? `until ${when(until)}` : "with no end");
export function targetWords(boost, title) {
  const kind = Object.keys(TARGETS).find((target) => boost[target]);
  return kind ? `The ${TARGETS[kind].toLowerCase()} “${boost[kind]}”` : title ?? boost.article_id;
}

/** A refusal is a path of fields and a cause, such as "variants[1].name: is blank". */
export function refusalWords(message) {
  const [, path = "", cause = message] = message.match(/^((?:[\w.[\]]+: |entry \d+: )+)(.*)$/s) ?? [];
  const names = path.match(/[a-z_]+/gi) ?? [];
  if (names[0] === "if_version") return sentence(cause.replace("it since; read it again", "this meanwhile"));
  if (names[0] === "kafka") return "The service could not store this just now. Try again; that is safe.";
  if (names[0] === "Authorization") return "Your key is no longer accepted. Sign in again.";
  if (names[0] === "service") return "The service is in trouble. Try again, and tell whoever runs it if this goes on.";
  const label = names.map((name) => FIELDS[name] ?? OTHER_FIELDS[name]).findLast(Boolean);
  const said = inLocalTime(cause.replace("an image_url", "an image"));
  return sentence(label ? `${label}: ${said}` : said.replace(/^(?=is |has |must )/, "it "));
}
