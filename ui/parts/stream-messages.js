// Shows the messages of a stream from an offset or a time. The list loads only on request or after a change.

import { getExact } from "../api.js";
import { h, update } from "../dom.js";
import { digits, reason } from "../format.js";
import { card, empty } from "./layout.js";
import { messageDetails, PAGE_SIZE, SHOWN_BYTES } from "./messages.js";
import { pager } from "./table.js";

/**
 * A form with one field.
 * @param {string} label
 * @param {HTMLInputElement} input
 * @param {() => void} submit
 */
function jumpForm(label, input, submit) {
  const form = h("form", { class: "actions" }, h("label", { class: "check" }, label, input), h("button", {}, "Show"));
  form.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return form;
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {Named} stream
 */
export function streamMessages(refresher, { vhost, name }) {
  const [list, pages] = [h("div"), h("div")];
  // A field of the type `number` would round a large offset.
  const offsetInput = h("input", { inputmode: "numeric", pattern: "[0-9]+", size: 12, required: true });
  const timeInput = h("input", { type: "datetime-local", step: 1, required: true });
  /** @type {Record<string, Exact>} */
  let start = { offset: "first" };

  const reload = refresher.watch(async () => {
    try {
      /** @type {{ total: number, first_offset: Exact, offset: Exact, messages: Message[] }} */
      const page = await getExact(["queues", vhost, name, "messages"], {
        ...start,
        count: PAGE_SIZE,
        truncate: SHOWN_BYTES,
      });
      const shown = page.messages.map((message) => messageDetails(vhost, message, digits(message.offset)));
      list.replaceChildren(
        ...(shown.length > 0 ? shown : [empty(page.total ? "No messages from here on." : "No messages.")]),
      );
      const first = BigInt(page.first_offset);
      const position = Math.min(Number(BigInt(page.offset) - first), page.total);
      const turnTo = (/** @type {number} */ to) => show({ offset: String(first + BigInt(to)) });
      update(pages, pager({ offset: position, size: PAGE_SIZE, total: page.total }, turnTo));
    } catch (error) {
      // A user may see a stream without permission to read it. The rest of the view still works then.
      list.replaceChildren(empty(reason(error)));
      update(pages);
    }
  });

  /** @param {Record<string, Exact>} from */
  function show(from) {
    start = from;
    reload();
  }

  const forms = [
    jumpForm("From offset", offsetInput, () => show({ offset: offsetInput.value })),
    jumpForm("From time", timeInput, () => show({ timestamp: Math.max(0, new Date(timeInput.value).getTime()) })),
  ];
  return card("Messages", [list, pages], forms);
}
