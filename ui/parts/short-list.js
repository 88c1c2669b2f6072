// A list that is loaded whole, such as a queue's consumers. If it is long, it gets a search field and pages.

import { h, update } from "../dom.js";
import { pager, table } from "./table.js";

const PAGE_SIZE = 20;

/**
 * Whether any string in `value`, at any depth, contains `text`, which must be in lower case.
 * @type {(value: unknown, text: string) => boolean}
 */
const mentions = (value, text) =>
  value instanceof Object
    ? Object.values(value).some((inner) => mentions(inner, text))
    : typeof value === "string" && value.toLowerCase().includes(text);

/**
 * Creates a table that is searched and paged in the browser. Returns its DOM `node`, and `show`, which sets its rows.
 * @template Row
 * @param {import("./table.js").Layout<Row>} layout
 */
export function shortList(layout) {
  /** @type {Row[]} */
  let all = [];
  let offset = 0;
  const rows = h("div");
  const search = h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search",
    hidden: true,
    oninput: () => draw(0),
  });

  /** @param {number} from */
  function draw(from) {
    const found = all.filter((row) => mentions(row, search.value.toLowerCase()));
    offset = from < found.length ? from : 0;
    search.hidden = all.length <= PAGE_SIZE && !search.value;
    update(
      rows,
      table(
        { ...layout, none: search.value ? "Nothing matches." : layout.none },
        found.slice(offset, offset + PAGE_SIZE),
      ),
      pager({ offset, size: PAGE_SIZE, total: found.length }, draw),
    );
  }

  return {
    node: h("div", { class: "list" }, search, rows),
    /** @param {Row[]} next */
    show(next) {
      all = next;
      draw(offset);
    },
  };
}
