// Calls the service.

import { reader } from "./reader.js";
import { script, text, warn } from "./settings.js";

const MOST_REFUSED = 50;
let refused = []; // [route, events, token]: what waits for a fresh token

// A text/plain body needs no preflight, and keepalive lets a request outlive its page.
export async function post(route, body, options = { keepalive: true }) {
  const api = text("api") ? new URL(text("api").replace(/\/?$/, "/"), document.baseURI) : script.src;
  const request = { method: "POST", body: JSON.stringify(body), credentials: "omit", referrerPolicy: "origin" };
  const response = await fetch(new URL(`v1/${route}`, api), { ...request, ...options });
  const answer = await response.json();
  if (response.ok) return answer;
  const detail = { route, status: response.status, error: answer.error };
  document.dispatchEvent(new CustomEvent("streamrec:refused", { detail }));
  throw Object.assign(new Error(answer.error), detail);
}

/** Sends an event or a list. Those of the present reader go with their present token. */
export function report(route, events) {
  const who = reader();
  const signed = (event) => (event.token && event.user_id === who.user_id ? { ...event, ...who } : event);
  post(route, Array.isArray(events) ? events.map(signed) : signed(events)).catch((error) => {
    warn(`could not report ${route}: ${error.message}`);
    if (error.message.includes("token:")) refused = [...refused, [route, events, who.token]].slice(-MOST_REFUSED);
  });
}

export function resendRefused() {
  const due = refused.filter(([, , token]) => token !== reader().token);
  refused = refused.filter((each) => !due.includes(each));
  for (const [route, events] of due) report(route, events);
}
