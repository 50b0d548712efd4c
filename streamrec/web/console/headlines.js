// Lists headline tests, and shows one: its verdict, its figures, a chart, and an editor's actions.

import { change, get, path } from "./api.js";
import { chart } from "./chart.js";
import { done, failed } from "./feedback.js";
import { form, input, remembering } from "./forms.js";
import { about, bar, button, keepFresh, list, make, note, section } from "./parts.js";
import { count, counted, percent } from "./words.js";

const STATUSES = { running: "Running", fixed: "Winner fixed", ended: "Ended", none: "Not started" };
const ORIGINAL = "original";
const MOST = 8;
const REFRESH_SECONDS = 5;

export async function headlineTests() {
  const { tests } = await get("headline-tests");
  const row = (test) => {
    const arms = [...test.headlines, ...test.past];
    const link = make("a", { href: path`#headlines/${test.article_id}` }, (arms.find(({ id }) => id === ORIGINAL) ?? arms[0]).title);
    return about(link, STATUSES[test.status], counted(arms.reduce((sum, each) => sum + each.impressions, 0), "showing"), test.verdict);
  };
  const running = tests.filter(({ status }) => status === "running");
  return [
    make("h1", "Headline tests"),
    section("Running", list("ul", running, row, "None is running. Start one from a story, under Stories.")),
    section("Past", list("ul", tests.filter((test) => !running.includes(test)), row, "None has ended yet.")),
  ];
}

function figures({ id, title, image_url: image, impressions, clicks, lift }, ...more) {
  const rate = impressions ? `click rate ${percent(clicks / impressions)}` : null;
  const compared = id === ORIGINAL ? "The original" : clicks && lift !== null && `${percent(lift, true)} on the original`;
  return about(title, compared, counted(impressions, "showing"), counted(clicks, "click"), rate, ...more, image && `image ${image.split("/").at(-1)}`);
}

export async function headlineTest(id) {
  const route = path`stories/${id}/headlines`;
  const [first, story] = await Promise.all([get(route), get(path`stories/${id}`)]);
  // The actions name the version on which the editor decided, and the figures alone are refreshed.
  const edit = async (said, method, end, body) => done(said, await change(["headlines", id, first.version], method, route + end, body));
  const own = first.headlines.find((each) => each.id === ORIGINAL) ?? { title: story.title };
  const alternatives = first.headlines.filter((each) => each.id !== ORIGINAL)
    .map(({ id, title, image_url: image }) => ({ id, title: title === own.title && image !== own.image_url ? undefined : title, image_url: image === own.image_url ? undefined : image }));
  const open = first.status !== "fixed" && story.status !== "unknown";

  const actions = ({ id: name, title }) => open && alternatives.length > 0 && make("div.buttons",
    button("Make it the winner", () => edit(`Every reader now gets “${title}”.`, "PUT", "", { winner: name }), title),
    button("Withdraw", () => edit(`“${title}” is withdrawn.`, "DELETE", path`/${name}`), title));

  const [verdict, past] = [make("p.verdict", { role: "status" }), make("div")];
  const drawn = chart("Each headline’s chance of being best, over time", { label: (value) => `${100 * value}%`, least: 1, none: "The chart begins with the first clicks." });
  const cells = new Map(first.headlines.map((arm) => [arm.id, make("div.arm")]));
  function show({ verdict: words, headlines, history, past: gone }) {
    if (verdict.textContent !== words) verdict.textContent = words;
    headlines.forEach((arm, number) => {
      const chance = headlines.length > 1 && make("div.chance", bar(arm.chance_best, `c${number}`), `${count(100 * arm.chance_best)}% chance of being best`);
      cells.get(arm.id)?.replaceChildren(...[figures(arm), chance].filter(Boolean));
    });
    const lines = headlines.map((arm, number) => ({ colour: `c${number}`, values: [...history.map((point) => point.chance_best[arm.id] ?? null), arm.chance_best] }));
    drawn.show([...history.map(({ time }) => new Date(time) / 1000), Date.now() / 1000], history.length > 1 ? lines : []);
    past.replaceChildren(gone.length ? section("No longer shown", list("ul", gone, (arm) => figures(arm))) : "");
  }
  show(first);
  await keepFresh(verdict, REFRESH_SECONDS, () => verdict.isConnected && get(route).then(show, () => {}));

  const fields = [input("Another headline", "title", "", { dir: "auto" }), input("Another image’s address", "image_url", "", { type: "url" })];
  const add = remembering(`headline ${id}`, form(fields, "Add", async ({ title, image_url: image }) => {
    const taken = [...first.headlines, ...first.past].map((each) => each.id);
    const name = [..."bcdefghijklmnopqrstuvwxyz"].find((letter) => !taken.includes(letter));
    await edit("It is in the test.", "PUT", "", { headlines: [...alternatives, { id: name, title: title || undefined, image_url: image || undefined }] }).catch((error) => {
      if (error.isStale) failed(`${error.message} What you typed is kept.`);
      throw error;
    });
  }), true);
  const ending = [
    first.status === "fixed" && button("Go on testing", () => edit("The test goes on.", "PUT", "", { winner: null })),
    alternatives.length > 0 && button("End, and go back to the original", () => edit("The test has ended.", "PUT", "", { headlines: [] })),
  ];
  return [make("h1", { dir: "auto" }, story.title ?? id), make("div.columns",
    make("div",
      section("Headlines", verdict, list("ul", first.headlines, (arm) => [cells.get(arm.id), actions(arm)], "The story has left the catalog.", (arm) => arm.id), make("div.buttons", ending)),
      open && first.headlines.length < MOST && section("Add one to the test", note("Give a headline, an image or both. A reader keeps the one that they saw first."), add)),
    make("div", first.headlines.length > 1 && section("Chance of being best", drawn), past))];
}
