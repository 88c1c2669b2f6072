// A list of any length. The broker searches, sorts and pages it, and sends only the fields that are shown.

import { currentAddress, remember } from "../address.js";
import { get, isRefusal, vhostNames } from "../api.js";
import { h, update } from "../dom.js";
import { count } from "../format.js";
import { pager, table } from "./table.js";

const PAGE_SIZE = 50;

/**
 * @template Row
 * @param {import("../refresher.js").Refresher} refresher
 * @param {import("./table.js").Layout<Row> & { path: (vhost: string) => string[], fields: string[], alsoSearched?: string[], byVhost?: boolean, sortedBy?: string }} list
 *   `fields` are those that it needs beside the ones by which it sorts.
 */
export function pagedList(refresher, list) {
  const state = {
    name: "",
    regex: "",
    vhost: "",
    sort: "",
    reverse: "",
    page: "",
    ...Object.fromEntries(currentAddress().query),
  };
  const columns = [...list.fields, ...list.columns.flatMap(({ sort }) => sort ?? [])].join();
  const rows = h("div");
  const total = h("span", { class: "quiet" });

  /** @param {Partial<typeof state>} changes */
  function change(changes) {
    remember(Object.assign(state, { page: "" }, changes));
    reload();
  }

  /** @type {() => Promise<void>} */
  async function load() {
    const page = Math.max(1, parseInt(state.page) || 1);
    const order = { field: state.sort || (list.sortedBy ?? "name"), reverse: Boolean(state.reverse) };
    const search = { name: state.name, use_regex: Boolean(state.regex), name_also_in: list.alsoSearched?.join() ?? "" };
    const query = { columns, page, page_size: PAGE_SIZE, sort: order.field, sort_reverse: order.reverse, ...search };
    /** @type {Page<Row>} */
    let found;
    try {
      found = await get(list.path(state.vhost), query);
    } catch (error) {
      // The list has shrunk, and this page is gone.
      if (page === 1 || !isRefusal(error, 400)) throw error;
      state.page = "";
      return load();
    }
    const { items, filtered_count, total_count } = found;
    update(total, state.name ? `${count(filtered_count)} of ${count(total_count)}` : `${count(total_count)} in all`);
    update(
      rows,
      table({ ...list, none: state.name ? "Nothing matches." : list.none }, items, {
        ...order,
        choose: (sort, reverse) => change({ sort, reverse: reverse ? "yes" : "" }),
      }),
      pager({ offset: (page - 1) * PAGE_SIZE, size: PAGE_SIZE, total: filtered_count }, (offset) =>
        change({ page: String(offset / PAGE_SIZE + 1) }),
      ),
    );
  }
  const reload = refresher.poll(load);

  const search = h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search  ( / )",
    value: state.name,
  });
  search.oninput = () => change({ name: search.value });
  const regex = h("input", { type: "checkbox", checked: Boolean(state.regex) });
  regex.onchange = () => change({ regex: regex.checked ? "yes" : "" });
  const vhost = list.byVhost && vhostChoice(refresher, state.vhost, (vhost) => change({ vhost }));
  const tools = h("div", { class: "tools" }, search, h("label", { class: "check" }, regex, "Regex"), vhost, total);
  return h("section", { class: "card list" }, tools, rows);
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {string} first
 * @param {(vhost: string) => void} choose
 */
function vhostChoice(refresher, first, choose) {
  const select = h("select", { "aria-label": "Vhost" });
  select.onchange = () => choose(select.value);
  refresher.poll(async () => {
    const names = ["", ...(await vhostNames())];
    update(
      select,
      names.map((value) => h("option", { value, "data-key": value, selected: value === first }, value || "All vhosts")),
    );
  }, 30_000);
  return select;
}
