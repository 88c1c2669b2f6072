// The small pieces from which views are laid out.

import { h } from "../dom.js";
import { asText } from "../format.js";

/** @import { Content } from "../dom.js" */

/** @type {(text: string, onclick: () => unknown, kind?: "primary" | "danger") => HTMLButtonElement} */
export const button = (text, onclick, kind) => h("button", { type: "button", class: kind, onclick }, text);

/** @type {(...content: Content[]) => HTMLElement} */
export const actions = (...content) => h("div", { class: "actions" }, ...content);

/** @type {(title: string, around?: { above?: Content, below?: Content, buttons?: Content }) => HTMLElement} */
export const heading = (title, { above, below, buttons } = {}) =>
  h(
    "header",
    {},
    h("div", {}, h("div", { class: "quiet" }, above), h("h1", { tabindex: -1 }, title), below),
    actions(buttons),
  );

/** @type {(title: string, content: Content, buttons?: Content) => HTMLElement} */
export const card = (title, content, buttons) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), actions(buttons)), content);

/** @type {(...content: Content[]) => HTMLElement} */
export const sideBySide = (...content) => h("div", { class: "side-by-side" }, ...content);

/** @type {(text: string) => HTMLElement} */
export const empty = (text) => h("p", { class: "empty" }, text);

/** @type {(text: string, kind?: "good" | "warning") => HTMLElement} */
export const badge = (text, kind) => h("span", { class: `badge ${kind ?? ""}` }, text);

/** @type {(texts: (string | false | null | undefined)[]) => (HTMLElement | null)[]} */
export const badges = (texts) => texts.map((text) => (text ? badge(text) : null));

/** @type {(kind: string, entries: Record<string, Content>) => HTMLElement} */
const definitions = (kind, entries) =>
  h(
    "dl",
    { class: kind },
    Object.entries(entries)
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/** Large figures in a row. @type {(entries: Record<string, Content>) => HTMLElement} */
export const figures = (entries) => definitions("figures", entries);

/** Names and values, one to a line. @type {(entries: Record<string, Content>) => HTMLElement} */
export const facts = (entries) => definitions("facts", entries);

/** A field table, such as arguments or headers. @type {(table?: Table) => Content} */
export const pairs = (table = {}) =>
  Object.keys(table).length === 0
    ? h("span", { class: "quiet" }, "–")
    : Object.entries(table).map(([name, value]) =>
        h("div", { class: "pair" }, h("span", { class: "quiet" }, `${name}: `), asText(value)),
      );
