// In the demo, lets the viewer be one of the readers. Each tab is a reader of its own.

import { call, hasKey } from "./api.js";
import { about, button, make, section } from "./parts.js";

let me, reads, lastSlate;
let run = null; // of the demo that this reader belongs to

function beNew() {
  me = `person-${[...crypto.getRandomValues(new Uint32Array(2))].map((number) => number.toString(16)).join("")}`;
  reads = new Map(); // by section
  lastSlate = [];
}

/** A section that stays hidden unless its `keepUp` is given the state of a demo with no keys. */
export function demoReader() {
  const [rows, said] = [make("ol"), make("p.note", { id: "reads" }, "Waiting for stories.")];
  const actions = make("div.buttons", button("Other stories", () => visit()), button("Start as a new reader", () => visit(beNew())));
  const panel = Object.assign(section("Be a reader", said, rows, actions), { id: "reader", hidden: true });

  function show({ items, visit_id: visitId }) {
    const focused = rows.contains(document.activeElement);
    rows.replaceChildren(...items.map((item) => {
      const fresh = lastSlate.length > 0 && !lastSlate.includes(item.article_id);
      // The second click of a double click would land on the next slate's story.
      const onclick = (event) => event.detail < 2 && visit(item, visitId);
      return make("li", make(fresh ? "button.fresh" : "button", { onclick }, about(item.title, item.section, item.why.text)));
    }));
    if (focused) rows.querySelector("button")?.focus();
    lastSlate = items.map((item) => item.article_id);
    const read = [...reads].sort((a, b) => b[1] - a[1]).map(([name, number]) => `${number} ${name}`);
    said.textContent = read.length ? `You have read ${read.join(", ")}.` : "Click a headline, and watch your next stories change.";
  }

  async function visit(item, visitId) {
    if (panel.ariaBusy === "true") return;
    panel.ariaBusy = "true";
    try {
      if (item) await call("POST", "clicks", { user_id: me, visit_id: visitId, article_id: item.article_id });
      if (item) reads.set(item.section ?? "other", (reads.get(item.section ?? "other") ?? 0) + 1);
      show((await call("POST", "slates", { user_id: me, count: 5, article_id: item?.article_id }, { reasons: true })).slates[0]);
    } catch {
      rows.replaceChildren();
      said.textContent = "No stories came. Trying again.";
    }
    panel.ariaBusy = "false";
  }

  panel.keepUp = (state) => {
    if ((panel.hidden = !state.demo || hasKey())) return;
    if (state.run !== run) beNew((run = state.run), rows.replaceChildren());
    if (!rows.hasChildNodes() && state.live_articles) visit();
  };
  return panel;
}
