// Signs the editor in, and shows the view that the address names.

import { get, hasKey, setKey } from "./api.js";
import { headlineTest, headlineTests } from "./headlines.js";
import { inForce } from "./in-force.js";
import { fill, form, input, note, section } from "./parts.js";
import { past } from "./past.js";
import { placement, placements } from "./placements.js";
import { stories } from "./stories.js";

const main = document.querySelector("main");
const signOut = document.querySelector("#sign-out");
const VIEWS = {
  stories,
  headlines: (id) => (id ? headlineTest(id) : headlineTests()),
  placements: (name) => (name ? placement(name) : placements()),
  "in-force": inForce,
  past,
};
const refused = (error) => [401, 403].includes(error.status);

function signIn() {
  const key = input("Editors’ key", "key", "", { type: "password", required: true, pattern: "\\s*[ -~]+\\s*" });
  return section("Sign in", note("Whoever runs the service has set this key, with --editor-key."),
    form([key], "Sign in", async (values) => {
      setKey(values.key);
      await get("pins").catch((error) => {
        setKey(null);
        throw refused(error) ? new Error("That is not the editors’ key.") : error;
      });
      show();
    }));
}

async function show() {
  const [, name, rest] = location.hash.match(/^#?([^/]*)\/?(.*)$/s);
  const view = Object.hasOwn(VIEWS, name) ? name : "stories";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  const focused = document.activeElement.ariaLabel;
  await fill(main, async () => {
    try {
      await get("pins");
    } catch (error) {
      if (refused(error)) return signIn();
      throw error;
    }
    return VIEWS[view](decodeURIComponent(rest));
  });
  signOut.hidden = !hasKey();
  // The view is drawn afresh after each change, and the keyboard must not lose its place.
  if (document.activeElement === document.body) {
    ([...main.querySelectorAll("button")].find((each) => focused && each.ariaLabel === focused) ?? main).focus({ preventScroll: true });
  }
}

signOut.onclick = () => {
  setKey(null);
  document.querySelector("#done").replaceChildren();
  show();
};
addEventListener("hashchange", () => {
  main.replaceChildren();
  show();
});
addEventListener("changed", () => setTimeout(show));
show();
