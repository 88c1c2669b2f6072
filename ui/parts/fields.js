// The fields of forms. Each has a node to show, and gives its value in the type that the API takes.

import { currentAddress } from "../address.js";
import { vhostNames } from "../api.js";
import { h } from "../dom.js";
import { reason } from "../format.js";

/** @import { Attributes } from "../dom.js" */
/**
 * @template Value
 * @typedef {{ node: HTMLElement, value: () => Value }} Field
 */

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
const labelled = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @type {(label: string, attributes?: Attributes) => Field<string>} */
export function text(label, attributes) {
  const input = h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
  return { node: labelled(label, input), value: () => input.value };
}

/** A whole number, or nothing if it is left empty. @type {(label: string, attributes?: Attributes) => Field<number | undefined>} */
export function number(label, attributes) {
  const { node, value } = text(label, { type: "number", ...attributes });
  return { node, value: () => (value() === "" ? undefined : Number(value())) };
}

/** @type {(label: string) => Field<string>} */
export function lines(label) {
  const area = h("textarea", { rows: 6, spellcheck: "false" });
  return { node: labelled(label, area), value: () => area.value };
}

/** @type {(label: string, checked?: boolean) => Field<boolean>} */
export function check(label, checked = false) {
  const input = h("input", { type: "checkbox", checked });
  return { node: h("label", { class: "check" }, input, label), value: () => input.checked };
}

/** @type {(label: string, options: string[] | Promise<string[]>, chosen?: string) => Field<string>} */
export function choice(label, options, chosen) {
  const select = h("select", { required: true });
  Promise.resolve(options).then(
    (all) => select.append(...all.map((value) => h("option", { value, selected: value === chosen }, value))),
    (error) => select.append(h("option", { value: "" }, reason(error))),
  );
  return { node: labelled(label, select), value: () => select.value };
}

/** A choice of vhost, which starts at the one that the list shows. @param {string} [only] */
export const vhostField = (only) =>
  choice("Vhost", only === undefined ? vhostNames() : [only], currentAddress().query.get("vhost") ?? "/");

/** @type {(label: string) => Field<File>} */
export function file(label) {
  const input = h("input", { type: "file", required: true });
  return { node: labelled(label, input), value: () => /** @type {FileList} */ (input.files)[0] };
}

/** Fields that share a line. @type {(...fields: { node: HTMLElement }[]) => { node: HTMLElement }} */
export const row = (...fields) => ({
  node: h(
    "div",
    { class: "row" },
    fields.map(({ node }) => node),
  ),
});
