// Who is logged in. The credentials stay in this tab's session storage, and no cookie is set, so the browser never
// sends them on behalf of another site.

import { utf8Bytes } from "./format.js";

/** @import { SignOnState } from "./sign-on.js" */
/** @typedef {{ name: string, tags: string[], authorization: string, endsAt?: number, signOn?: SignOnState }} Session */

/** The tags that grant each role. */
const ROLES = {
  policymaker: ["policymaker", "administrator"],
  monitoring: ["monitoring", "administrator"],
  administrator: ["administrator"],
};
/** @typedef {keyof typeof ROLES} Role */

// Two brokers behind one proxy share an origin, and must not get each other's passwords.
const KEY = `session ${location.pathname}`;

/** @type {() => Session | null} */
export const session = () => JSON.parse(sessionStorage.getItem(KEY) ?? "null");

/** Changes the session without redrawing the page. @type {(next: Session | null) => void} */
export const storeSession = (next) => sessionStorage.setItem(KEY, JSON.stringify(next));

/** @param {Session | null} next */
export function setSession(next) {
  if (JSON.stringify(next) === JSON.stringify(session())) return;
  storeSession(next);
  dispatchEvent(new Event("session"));
}

/** Logs out if the login has lasted as long as the broker allows. */
export function endExpiredSession() {
  if (Date.now() >= (session()?.endsAt ?? Infinity)) setSession(null);
}

/** @type {(role: Role) => boolean} */
export const hasRole = (role) => ROLES[role].some((tag) => session()?.tags.includes(tag));

/** @type {(name: string, password: string) => string} */
export const basic = (name, password) => `Basic ${btoa(utf8Bytes(`${name}:${password}`))}`;
