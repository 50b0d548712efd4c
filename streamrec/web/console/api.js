// Calls the API with the editor's key, which lasts as long as the tab.

import { refusalWords } from "./words.js";

const KEY = "streamrec-editor-key";
export const hasKey = () => Boolean(sessionStorage.getItem(KEY));
export const setKey = (key) => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY));

export class Refusal extends Error {
  constructor(status, message, isStale = false) {
    super(message);
    Object.assign(this, { status, isStale }); // stale: a colleague has changed what the editor saw
  }
}

// A template tag: path`pins/${id}` keeps an id such as an address in one piece.
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export async function call(method, route, body, query = {}, patience = 120_000) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const address = `${route.startsWith("./") ? "" : "../v1/"}${route}?${new URLSearchParams(given)}`;
  let response, answer;
  try {
    response = await fetch(address, { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(patience) });
    answer = await response.json();
  } catch {
    throw new Refusal(0, "The service does not answer. Try again in a moment.");
  }
  if (response.ok) return answer;
  throw new Refusal(response.status, refusalWords(answer.error), answer.error.startsWith("if_version"));
}

export const get = (route, query) => call("GET", route, undefined, query);

// What is not there is null.
export const find = (route, query) => get(route, query).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export const undoEntry = (entry) => call("POST", "undo", { entry });

/** Every change comes through here, and names the `version` of `name` that the editor saw. */
export async function change([kind, name, version], method, route, body, query = {}) {
  const answer = await call(method, route, body, { ...query, if_version: version });
  const undo = answer.version === version ? null : () => undoEntry(`${kind}:${answer.version}:${name}`);
  return { ...answer, undo };
}

export const savePlacement = (name, placement, version) =>
  change(["placement", name, version], placement ? "PUT" : "DELETE", path`placements/${name}`, placement);

export const holds = (boost) => !boost.until || new Date(boost.until) > new Date();
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
export const sameTarget = (one, other) =>
  Object.keys(one).some((field) => !["factor", "until"].includes(field) && one[field].toLowerCase() === other[field]?.toLowerCase());

/** Puts `added`, if given, in place of the boost of `target` that the editor has `seen`, if any. Other boosts may change meanwhile. */
export async function replaceBoost(name, { target, seen, added, wasSaved }) {
  for (let tries = 1; ; tries++) {
    const live = await find(path`placements/${name}`);
    if (!live && wasSaved) throw new Refusal(409, `Someone has deleted ${name} meanwhile.`, true);
    const { placement, version } = live ?? { placement: {}, version: 0 };
    const held = (placement.boosts ?? []).filter(holds);
    const its = held.filter((each) => sameTarget(target, each));
    if (seen ? !its.some((each) => same(each, seen)) : its.length) throw new Refusal(409, "Someone has changed this boost meanwhile.", true);
    const boosts = [...held.filter((each) => (added ? !its.includes(each) : !same(each, seen))), ...(added ? [added] : [])];
    try {
      const saved = await savePlacement(name, { ...placement, boosts }, version);
      return { undo: saved.undo, warnings: [added && saved.boost_warnings?.at(-1)].filter(Boolean) };
    } catch (error) {
      if (!error.isStale || tries === 3) throw error;
    }
  }
}
