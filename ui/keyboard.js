// Shortcuts: `g` and a letter for a section, `/` for the search, and the arrows for a list's rows.

import { go } from "./address.js";
import { sections } from "./sections.js";

let previousKey = "";

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const { key, target } = event;
  if (!(target instanceof Element) || event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog"))
    return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (step && target.matches("[type=search], tbody a")) return moveInList(event, target, step);
  if (target.matches("input, select, textarea")) return;

  const section = previousKey === "g" && sections().find((section) => section.key === key);
  previousKey = key;
  if (section) go(section.path);
  if (key === "/") {
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.querySelector("[type=search]:not([hidden])"))?.focus();
  }
}

/**
 * @param {Event} event
 * @param {Element} from
 * @param {number} step
 */
function moveInList(event, from, step) {
  const stops = [...(from.closest(".list")?.querySelectorAll("[type=search], tbody tr") ?? [])];
  const next = stops[stops.findIndex((stop) => stop.contains(from)) + step];
  event.preventDefault();
  if (next instanceof HTMLElement) (next.querySelector("a") ?? next).focus();
}
