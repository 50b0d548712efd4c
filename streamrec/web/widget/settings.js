// The page's settings: what was pushed, else <meta name="streamrec:NAME">, else the script tag's data-NAME.

const TIMEOUT_MS = 1500;

export const warn = (message) => console.warn(`streamrec: ${message}`);
export const list = (text) => text?.split(",").map((part) => part.trim()).filter(Boolean);

export const script = document.currentScript ?? // a module has none
  [...document.scripts].findLast(({ type, src }) => type === "module" && /\/widget\.js(\?|$)/.test(src)) ?? { dataset: {}, src: location.href };
export const pushed = Object.assign({}, ...(Array.isArray(window.streamrec) ? window.streamrec : []));

function setting(name) {
  if (name in pushed) return pushed[name] ?? "";
  return document.querySelector(`meta[name="streamrec:${name}"]`)?.content ?? script.dataset[name] ?? "";
}

export const text = (name) => String(setting(name));
export const word = (name) => text(name).trim().toLowerCase();
export const timeout = () => (Number(setting("timeout")) > 0 ? Math.ceil(setting("timeout")) : TIMEOUT_MS);

export function context() {
  const labels = setting("context");
  if (typeof labels !== "string") return labels;
  return Object.fromEntries(list(labels).map((label) => label.split("=").map((part) => part.trim())));
}
