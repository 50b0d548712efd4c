// Signs the editor in, and shows the view that the address names.

import { get, hasKey, setKey } from "./api.js";
import { dismiss, forgetPlace, refocus } from "./feedback.js";
import { form, input } from "./forms.js";
import { headlineTest, headlineTests } from "./headlines.js";
import { inForce } from "./in-force.js";
import { log } from "./log.js";
import { overview } from "./overview.js";
import { fill, make, note, section } from "./parts.js";
import { past } from "./past.js";
import { placement, placements } from "./placements.js";
import { shown } from "./shown.js";
import { stories } from "./stories.js";

const main = document.querySelector("main");
const signOut = document.querySelector("#sign-out");
// Each gets the rest of the address, and the names that are in use.
const VIEWS = {
  overview: (span) => overview(span, false),
  stories: (_, names) => stories(names),
  headlines: (id) => (id ? headlineTest(id) : headlineTests()),
  placements: (name, names) => (name ? placement(name, names) : placements(names)),
  "in-force": inForce,
  shown: (_, names) => shown(names),
  log,
  past,
};
const refused = (error) => [401, 403].includes(error.status);

function signIn() {
  const key = input("Your key", "key", "", { type: "password", required: true, pattern: "\\s*[ -~]+\\s*" });
  return [make("h1", "Sign in"), section("With an editor’s key", note("Whoever runs the service has given you one of your own, or the one that editors share."),
    form([key], "Sign in", async (values) => {
      setKey(values.key);
      await get("labels").catch((error) => {
        setKey(null);
        throw refused(error) ? new Error("That is not an editor’s key, or it has been withdrawn.") : error;
      });
      show();
    }))];
}

async function show() {
  if ("readOnly" in document.body.dataset) return fill(main, () => overview(location.hash.slice(1), true));
  const [, name, rest] = location.hash.match(/^#?([^/]*)\/?(.*)$/s);
  const view = Object.hasOwn(VIEWS, name) ? name : "overview";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  await fill(main, async () => {
    const names = await get("labels").catch((error) => (refused(error) ? null : Promise.reject(error)));
    [signOut.hidden, signOut.textContent] = [!names || !hasKey(), `Sign out${names?.editor ? ` ${names.editor}` : ""}`];
    return names ? VIEWS[view](decodeURIComponent(rest), names) : signIn();
  });
  refocus();
}

signOut.onclick = () => {
  setKey(null);
  dismiss();
  show();
};
addEventListener("hashchange", () => {
  forgetPlace();
  main.replaceChildren();
  show();
});
addEventListener("changed", () => {
  main.ariaBusy = "true";
  setTimeout(show);
});
show();
