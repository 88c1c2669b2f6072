// Reads and builds the part of the URL after `#`, which names a view, its object and the state of its list.

import { exchangeInPath } from "./api.js";
import { h } from "./dom.js";

/** @type {(...path: string[]) => string} */
export const address = (...path) => `#/${path.map(encodeURIComponent).join("/")}`;

/** The path is `null` if it is not validly encoded. */
export function currentAddress() {
  const [path, search] = location.hash.slice(2).split("?");
  const query = new URLSearchParams(search);
  try {
    return { path: path.split("/").map(decodeURIComponent), query };
  } catch {
    return { path: null, query };
  }
}

/**
 * Stores a list's state in the URL, so that a link, a reload and the back button restore it.
 * @param {Record<string, string>} state
 */
export function remember(state) {
  const search = String(new URLSearchParams(Object.entries(state).filter(([, value]) => value)));
  history.replaceState(null, "", `${location.hash.split("?")[0]}${search && "?"}${search}`);
}

/** @param {string[]} path */
export function go(...path) {
  location.hash = address(...path);
}

/** @type {(text: string, ...path: string[]) => HTMLElement} */
export const link = (text, ...path) => h("a", { href: address(...path) }, text);

/** @type {(queue: Named) => HTMLElement} */
export const queueLink = ({ vhost, name }) => link(name, "queues", vhost, name);

/** @type {(exchange: Named) => HTMLElement} */
export const exchangeLink = ({ vhost, name }) => link(name || "(default)", "exchanges", vhost, exchangeInPath(name));
