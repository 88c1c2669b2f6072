// Finds retained messages by a topic filter, and deletes them. Like a queue's messages, the list loads only on request
// or after a change.

import { call, get, vhostNames } from "../api.js";
import { h, update } from "../dom.js";
import { bytes, count, moment, plural, reason } from "../format.js";
import { openDialog } from "./dialog.js";
import { actions, badges, button, card, empty, facts, pairs } from "./layout.js";
import { bodyOf, PAGE_SIZE, SHOWN_BYTES, SUMMARY_CHARACTERS } from "./messages.js";

/** A topic is a filter that matches only itself. @type {(title: string, vhost: string, filter: string) => void} */
const remove = (title, vhost, filter) =>
  openDialog({
    title,
    text: `New subscribers in the vhost “${vhost}” then get nothing for “${filter}”.`,
    verb: "Delete",
    danger: true,
    async act() {
      /** @type {{ deleted: number }} */
      const { deleted } = await call("DELETE", ["mqtt", "retained", vhost], { query: { filter } });
      return `Deleted ${plural(deleted, "message")}.`;
    },
  });

/** @type {(vhost: string, message: RetainedMessage) => HTMLElement} */
function details(vhost, message) {
  const { topic, qos, expires_at, properties } = message;
  const body = bodyOf(message);
  return h(
    "details",
    { class: "message retained" },
    h(
      "summary",
      {},
      h("span", { class: "quiet" }, `QoS ${qos}`),
      h("span", {}, topic),
      h("code", {}, body.text.slice(0, SUMMARY_CHARACTERS)),
      h("span", {}, badges(body.notes)),
      h("span", { class: "quiet" }, bytes(message.payload_bytes)),
    ),
    h("pre", { tabindex: 0 }, body.text),
    facts({ Topic: topic, Expires: expires_at ? moment(expires_at) : undefined, Properties: pairs(properties) }),
    actions(button("Delete", () => remove("Delete this retained message?", vhost, topic), "danger")),
  );
}

/** @param {import("../refresher.js").Refresher} refresher */
export function retainedMessages(refresher) {
  const [list, footer] = [h("div"), h("footer", { class: "pager" })];
  const vhostChoice = h("select");
  const filterInput = h("input", { value: "#", required: true });
  /** What the list shows. Each of `afters` is the topic that a page comes after. */
  let search = { vhost: "", filter: "#", afters: [""] };

  /** Returns the vhost that is chosen at first. */
  async function offerVhosts() {
    const names = await vhostNames();
    vhostChoice.replaceChildren(...names.map((value) => h("option", { value, selected: value === "/" }, value)));
    if (names.length === 0) throw new Error("You have access to no vhost.");
    return vhostChoice.value;
  }

  const reload = refresher.watch(async () => {
    const { filter, afters } = search;
    try {
      const vhost = (search.vhost ||= await offerVhosts());
      const query = { filter, after: afters.at(-1) ?? "", count: PAGE_SIZE, truncate: SHOWN_BYTES };
      /** @type {{ total: number, next_after: string | null, messages: RetainedMessage[] }} */
      const { total, next_after, messages } = await get(["mqtt", "retained", vhost], query);
      const shown = messages.map((message) => details(vhost, message));
      list.replaceChildren(...(shown.length > 0 ? shown : [empty(total ? "Nothing matches." : "No messages.")]));
      const removeAll = () => remove("Delete all retained messages that match?", vhost, filter);
      footer.replaceChildren(
        h("span", { class: "quiet" }, `${count(total)} in this vhost`),
        actions(
          afters.length > 1 ? button("Previous", () => show({ ...search, afters: afters.slice(0, -1) })) : null,
          next_after ? button("Next", () => show({ ...search, afters: [...afters, next_after] })) : null,
          shown.length > 0 ? button("Delete all that match", removeAll, "danger") : null,
        ),
      );
    } catch (error) {
      // Topic permissions may allow a narrower filter than this one.
      list.replaceChildren(empty(reason(error)));
      update(footer);
    }
  });

  /** @param {typeof search} next */
  function show(next) {
    search = next;
    reload();
  }

  const form = h(
    "form",
    { class: "actions" },
    h("label", { class: "check" }, "Topic filter", filterInput),
    h("label", { class: "check" }, "In", vhostChoice),
    h("button", {}, "Show"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    show({ vhost: vhostChoice.value, filter: filterInput.value, afters: [""] });
  };
  return card("Retained messages", [list, footer], form);
}
