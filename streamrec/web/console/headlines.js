// Lists headline tests, and shows one: its verdict, its figures, a chart, and an editor's actions.

import { call, get, path } from "./api.js";
import { about, button, count, counted, done, empty, form, input, list, make, note, percent, section, when } from "./parts.js";

const STATUSES = { running: "Running", fixed: "Winner fixed", ended: "Ended", none: "Not started" };
const ORIGINAL = "original";
const MOST = 8;
const REFRESH_MS = 5000;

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

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Each headline's chance of being best, in the colour that it has in the list.
function chart(arms, history) {
  const points = [...history, { time: null, chance_best: Object.fromEntries(arms.map((arm) => [arm.id, arm.chance_best])) }];
  if (history.length < 2) return empty("The chart begins with the first clicks.");
  const x = (place) => 42 + (356 * place) / (points.length - 1);
  const y = (chance) => 150 - 140 * chance;
  const label = (words, left, top, anchor) => shape("text", { x: left, y: top, "text-anchor": anchor }, words);
  const levels = [0, 0.5, 1].flatMap((level) =>
    [shape("line", { x1: 42, x2: 398, y1: y(level), y2: y(level) }), label(`${100 * level}%`, 36, y(level) + 4, "end")]);
  const lines = arms.map(({ id }, number) => shape("polyline", {
    class: `arm-${number}`,
    points: points.flatMap(({ chance_best: chances }, place) => (id in chances ? [`${x(place)},${y(chances[id])}`] : [])).join(" "),
  }));
  const ends = [label(when(history[0].time), 42, 168, "start"), label("Latest", 398, 168, "end")];
  return shape("svg", { class: "chart", viewBox: "0 0 400 175", role: "img", "aria-label": "Each headline’s chance of being best, as the clicks came in" }, ...levels, ...lines, ...ends);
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
  const change = (method, end, body) => call(method, route + end, body, { if_version: first.version });
  const own = first.headlines.find((each) => each.id === ORIGINAL) ?? { title: story.title };
  const alternatives = first.headlines.filter((each) => each.id !== ORIGINAL)
    .map(({ id, title, image_url: image }) => ({ id, title: title === own.title && image !== own.image_url ? undefined : title, image_url: image === own.image_url ? undefined : image }));
  const open = first.status !== "fixed" && story.status !== "unknown";

  const actions = ({ id: name, title }) => open && alternatives.length > 0 && make("div.buttons",
    button("Make it the winner", async () => done(await change("PUT", "", { winner: name }).then(() => `Every reader now gets “${title}”.`)), title),
    button("Withdraw", async () => done(await change("DELETE", path`/${name}`).then(() => `“${title}” is withdrawn.`)), title));

  const [verdict, drawn, past] = [make("p.verdict", { role: "status" }), make("div"), make("div")];
  const cells = new Map(first.headlines.map((arm) => [arm.id, make("div.arm")]));
  function show(test) {
    const tested = test.headlines.length > 1;
    if (verdict.textContent !== test.verdict) verdict.textContent = test.verdict;
    test.headlines.forEach((arm, number) => {
      const chance = tested && make(`div.chance.arm-${number}`, make("meter", { value: arm.chance_best, ariaHidden: "true" }), `${count(100 * arm.chance_best)}% chance of being best`);
      cells.get(arm.id)?.replaceChildren(...[figures(arm), chance].filter(Boolean));
    });
    drawn.replaceChildren(tested ? section("Chance of being best", chart(test.headlines, test.history)) : "");
    past.replaceChildren(test.past.length ? section("No longer shown", list("ul", test.past, (arm) => figures(arm))) : "");
  }
  show(first);
  const timer = setInterval(() => (verdict.isConnected ? get(route).then(show, () => {}) : clearInterval(timer)), REFRESH_MS);

  const add = form([input("Another headline", "title", "", { dir: "auto" }), input("Another image’s address", "image_url", "", { type: "url" })], "Add", async ({ title, image_url: image }) => {
    const taken = [...first.headlines, ...first.past].map((each) => each.id);
    const name = [..."bcdefghijklmnopqrstuvwxyz"].find((letter) => !taken.includes(letter));
    await change("PUT", "", { headlines: [...alternatives, { id: name, title: title || undefined, image_url: image || undefined }] });
    done("It is in the test.");
  });
  const ending = [
    first.status === "fixed" && button("Go on testing", async () => done(await change("PUT", "", { winner: null }).then(() => "The test goes on."))),
    alternatives.length > 0 && button("End, and go back to the original", async () => done(await change("PUT", "", { headlines: [] }).then(() => "The test has ended."))),
  ];
  return [make("h1", { dir: "auto" }, story.title ?? id), make("div.columns",
    make("div",
      section("Headlines", verdict, list("ul", first.headlines, (arm) => [cells.get(arm.id), actions(arm)], "The story has left the catalog."), make("div.buttons", ending)),
      open && first.headlines.length < MOST && section("Add one to the test", note("Give a headline, an image or both. A reader keeps the one that they saw first."), add)),
    make("div", drawn, past))];
}
