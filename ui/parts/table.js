// Builds an HTML table from column descriptions and rows, and the buttons that turn its pages.

import { h } from "../dom.js";
import { count } from "../format.js";
import { actions, empty } from "./layout.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("../dom.js").Content} cell
 * @property {string} [sort] The API's field by which it sorts
 * @property {boolean} [numeric]
 */

/**
 * @template Row
 * @typedef {object} Layout
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => unknown[]} key What tells a row from the others
 * @property {string} none What to say if there are no rows
 */

/** @typedef {{ field: string, reverse: boolean, choose: (field: string, reverse: boolean) => void }} Order */

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Order} [order]
 */
function head({ title, sort, numeric = false }, order) {
  const attributes = { scope: "col", class: numeric && "numeric" };
  if (!sort || !order) return h("th", attributes, title);
  const chosen = order.field === sort;
  return h(
    "th",
    { ...attributes, "aria-sort": chosen && (order.reverse ? "descending" : "ascending") },
    h("button", { onclick: () => order.choose(sort, chosen ? !order.reverse : numeric) }, title),
  );
}

/**
 * @template Row
 * @param {Layout<Row>} layout
 * @param {Row[]} rows
 * @param {Order} [order]
 */
export function table({ columns, key, none }, rows, order) {
  if (rows.length === 0) return empty(none);
  /** @type {(row: Row, column: Column<Row>) => HTMLElement} */
  const cell = (row, column) => {
    const content = column.cell(row);
    const zero = content === "0" || content === "0/s";
    return h("td", { class: column.numeric && (zero ? "numeric quiet" : "numeric") }, content);
  };
  const lines = rows.map((row) =>
    h(
      "tr",
      { "data-key": JSON.stringify(key(row)) },
      columns.map((column) => cell(row, column)),
    ),
  );
  const heads = columns.map((column) => head(column, order));
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, lines)));
}

/**
 * @param {{ offset: number, size: number, total: number }} window
 * @param {(offset: number) => void} turnTo
 */
export function pager({ offset, size, total }, turnTo) {
  if (offset === 0 && total <= size) return null;
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  // A button that is truly disabled would drop the focus.
  /** @type {(text: string, to: number, possible: boolean) => HTMLElement} */
  const turn = (text, to, possible) =>
    h("button", { "aria-disabled": String(!possible), onclick: () => possible && turnTo(to) }, text);
  const shown = offset < total ? `${count(offset + 1)}–${count(Math.min(offset + size, total))}` : "None";
  return h(
    "footer",
    { class: "pager" },
    h("span", { class: "quiet" }, `${shown} of ${count(total)}`),
    actions(
      turn("First", 0, offset > 0),
      turn("Previous", Math.max(0, offset - size), offset > 0),
      turn("Next", offset + size, offset + size < total),
      turn("Last", last, offset !== last),
    ),
  );
}
