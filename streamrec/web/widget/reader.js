// Who is reading. Storage holds {id}, or {id, user} from a sign-in until the service has joined the
// two, and then {}. An id that was offered to one user is never used for anyone else.

import { pushed, text, word } from "./settings.js";

const STORAGE_KEY = "streamrec";
export const CLICKS_KEY = "streamrec:clicks";

let channel = null;
export const tellOtherTabs = (message) => channel?.postMessage(message);

// It is closed while the page is away, since a message would push that out of the back-forward cache.
export function hearOtherTabs(onmessage) {
  const open = () => (channel ??= Object.assign(new BroadcastChannel("streamrec"), { onmessage }));
  addEventListener("pagehide", () => (channel = channel?.close()));
  addEventListener("pageshow", open);
  open();
}

export let kept = null; // this page's copy; null without consent, or where storage is blocked
let keptFor = null; // the consent and user for which it was read

export function stored(key = STORAGE_KEY) {
  try {
    return JSON.parse(localStorage.getItem(key));
  } catch {
    return null;
  }
}

export function store(value, key = STORAGE_KEY) {
  try {
    if (value) localStorage.setItem(key, JSON.stringify(value));
    else localStorage.removeItem(key);
    return value;
  } catch {
    return null;
  }
}

function randomId() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(16))];
  return `w_${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}

function keep(consent, user) {
  if (consent === "false" && kept) tellOtherTabs({ withdrawn: true });
  if (consent === "false") return store(null, CLICKS_KEY) ?? store(null);
  if (consent !== "true") return null;
  const before = stored();
  const usable = /^w_[0-9a-f]{32}$/.test(before?.id) && (!before.user || before.user === user);
  if (user) return store(usable ? { id: before.id, user } : {});
  return store({ id: usable ? before.id : randomId() });
}

/** The fields that say who is reading. */
export function reader() {
  const [consent, user, token, entitlements] = [word("consent"), ...["user", "token", "entitlements"].map(text)];
  if (keptFor !== `${consent} ${user}`) [keptFor, kept] = [`${consent} ${user}`, keep(consent, user)];
  if (!user && !token) return { user_id: kept?.id };
  // Nothing is trimmed, since the signature covers the text as the site wrote it.
  return { user_id: user || undefined, entitlements: entitlements ? entitlements.split(",") : [], token };
}

export function joined(id) {
  if (kept?.id === id) kept = stored()?.id === id ? store({}) : {};
}

let cleared = false; // storage was emptied by something that knows nothing of consent

/** Another tab may withdraw consent, or sign in and so use up the id. */
export function followOtherTabs(event) {
  cleared ||= event.type === "storage" && event.key === null;
  const now = kept && stored();
  if (event.data?.withdrawn || (kept && !now && !cleared)) pushed.consent = false;
  else if (now && !text("user") && now.id !== kept.id) keptFor = null;
}
