// The field for a table of arguments, headers or policy keys. It offers the known keys, each with its type.

import { h } from "../dom.js";
import { button } from "./layout.js";

/** @typedef {"text" | "number" | "boolean" | "JSON"} Kind */
/** @typedef {Record<string, [kind: Kind, unitOrChoices: string | string[]]>} Keys */

/** What `typeof` says of each kind. @type {Record<Kind, string>} */
const KINDS = { text: "string", number: "number", boolean: "boolean", JSON: "object" };

let entriesMade = 0;

/** @type {(name: string, kind: Kind, text: string) => unknown} */
function parse(name, kind, text) {
  if (kind === "text") return text;
  const wrong = `The value of “${name}” is not ${kind === "JSON" ? "valid JSON" : `a ${kind}`}.`;
  let value;
  try {
    value = JSON.parse(text);
  } catch (cause) {
    throw new Error(wrong, { cause });
  }
  if (kind !== "JSON" && typeof value !== KINDS[kind]) throw new Error(wrong);
  return value;
}

/**
 * @param {Keys} known
 * @param {string} key
 * @param {unknown} initial
 */
function entry(known, key, initial) {
  const choices = h("datalist", { id: `choices-${entriesMade++}` });
  const name = h("input", { "aria-label": "Key", placeholder: "Key", value: key, required: true });
  const value = h("input", {
    "aria-label": "Value",
    list: choices.id,
    value: typeof initial === "string" ? initial : JSON.stringify(initial),
  });
  const kinds = Object.entries(KINDS).map(([kind, type]) => h("option", { selected: typeof initial === type }, kind));
  const kind = h("select", { "aria-label": "Value type" }, kinds);
  name.oninput = () => {
    const [usual, hint] = Object.hasOwn(known, name.value) ? known[name.value] : [kind.value, ""];
    kind.value = usual;
    value.placeholder = Array.isArray(hint) ? hint.join(", ") : hint;
    choices.replaceChildren(...(Array.isArray(hint) ? hint : []).map((choice) => h("option", {}, choice)));
  };
  if (initial === undefined) name.dispatchEvent(new Event("input"));
  /** @type {HTMLElement} */
  const node = h(
    "div",
    { class: "entry" },
    name,
    value,
    choices,
    kind,
    button("Remove", () => node.remove()),
  );
  return {
    node,
    focus: () => (key ? value : name).focus(),
    read: () => [name.value, parse(name.value, /** @type {Kind} */ (kind.value), value.value)],
  };
}

/**
 * @param {string} label
 * @param {Keys} known
 * @param {Table} initial
 * @returns {import("./fields.js").Field<Table>}
 */
export function tableField(label, known = {}, initial = {}) {
  const entries = Object.entries(initial).map(([key, value]) => entry(known, key, value));
  const list = h(
    "div",
    {},
    entries.map(({ node }) => node),
  );
  /** @param {string} key */
  const add = (key) => {
    const added = entry(known, key, undefined);
    entries.push(added);
    list.append(added.node);
    added.focus();
  };
  const offers = [button("+ Add", () => add("")), ...Object.keys(known).map((key) => button(key, () => add(key)))];
  return {
    node: h("fieldset", {}, h("legend", {}, label), list, h("div", { class: "offers" }, offers)),
    value: () => Object.fromEntries(entries.filter(({ node }) => node.isConnected).map(({ read }) => read())),
  };
}
