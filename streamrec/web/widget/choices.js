// "Not interested" and "Follow" on each card, for a reader who has agreed to be remembered.

import { element } from "./cards.js";
import { reader } from "./reader.js";
import { post } from "./requests.js";
import { warn, word } from "./settings.js";

const WORDS = { mute: "Not interested", muted: "You will not see this story again.", undo: "Undo", follow: "Follow {section}", failed: "That did not work. Try again." };
let followed = {}; // {user_id, sections}: as the service last gave them

export const wording = (root, name) => root.getAttribute(`data-text-${name}`) ?? WORDS[name];
const mayChoose = () => word("consent") === "true" && word("learn") !== "false" && reader().user_id;

async function choose(change) {
  const { user_id, ...proof } = reader();
  if (!mayChoose()) throw new Error("there is no consent");
  const { follow } = await post(`readers/${encodeURIComponent(user_id)}/preferences`, { ...proof, ...change });
  followed = { user_id, sections: follow.sections };
  showFollows();
}

function showFollows() {
  for (const each of document.querySelectorAll(".streamrec-follow")) each.ariaPressed = String(Boolean(followed.sections?.includes(each.value)));
}

/** Adds the buttons to a card that lacks them, if its widget has data-choices. */
export function offerChoices(root, card, { article_id, section, title }) {
  if (root.dataset.choices === undefined || !mayChoose() || card.querySelector(".streamrec-choices")) return;
  const said = element("span", { className: "streamrec-message", role: "status" });
  const button = (name, label, act) => element("button", {
    type: "button", className: `streamrec-${name}`, title,
    onclick: ({ detail }) => detail < 2 && act().catch((error) => warn(error.message, (said.textContent = wording(root, "failed")))),
  }, label);
  const mute = button("mute", wording(root, "mute"), async () => {
    const muting = !card.hasAttribute("data-muted");
    await choose({ [muting ? "add" : "remove"]: { mute: { articles: [article_id] } } });
    card.toggleAttribute("data-muted", muting);
    [mute.textContent, said.textContent] = muting ? [wording(root, "undo"), wording(root, "muted")] : [wording(root, "mute"), ""];
  });
  const follow = section && Object.assign(button("follow", wording(root, "follow").replace("{section}", () => section), async () => {
    await choose({ [follow.ariaPressed === "true" ? "remove" : "add"]: { follow: { sections: [section] } } });
    said.textContent = "";
  }), { value: section });
  card.append(element("div", { className: "streamrec-choices" }, said, mute, follow || ""));
  if (followed.user_id !== reader().user_id) {
    followed = { user_id: reader().user_id };
    choose({}).catch((error) => warn(error.message));
  }
  showFollows();
}
