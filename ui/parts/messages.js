// Shows the messages of a queue or a delayed exchange from any position, without taking them. The list does not
// refresh while the user reads it; it loads only on request or after a change.

import { exchangeLink } from "../address.js";
import { get } from "../api.js";
import { h, update } from "../dom.js";
import { asText, bytes, count, moment, reason } from "../format.js";
import { badges, card, empty, facts, pairs } from "./layout.js";
import { pager } from "./table.js";

/** @import { Content } from "../dom.js" */

const PAGE_SIZE = 10;
const SHOWN_BYTES = 50_000;
const SUMMARY_CHARACTERS = 200;

/** One entry of `x-death`, in which a publisher can put anything. @param {Table} death */
const describeDeath = ({ reason, queue, count, time }) => ({
  cause: `${asText(reason)} in ${asText(queue)}`,
  when: `${count === 1 ? "once" : `${asText(count)} times, first`} on ${moment(typeof time === "number" ? time * 1000 : null)}`,
});

/**
 * @param {string} vhost
 * @param {Message} message
 * @param {Content} buttons
 */
function details(vhost, message, buttons) {
  const { headers, ...properties } = message.properties;
  const { "x-death": deaths } = /** @type {Table} */ (headers ?? {});
  const history = Array.isArray(deaths) ? deaths.map((death) => describeDeath(Object(death))) : [];
  const notes = [
    history[0]?.cause,
    message.payload_encoding === "base64" && "Base64",
    message.payload_bytes > SHOWN_BYTES && `first ${bytes(SHOWN_BYTES)}`,
  ];
  /** @type {(ms: number | null) => string | undefined} */
  const when = (ms) => (ms ? moment(ms) : undefined);
  return h(
    "details",
    { class: "message" },
    h(
      "summary",
      {},
      h("span", { class: "quiet" }, count(message.offset + 1)),
      h("span", {}, message.routing_key),
      h("code", {}, message.payload.slice(0, SUMMARY_CHARACTERS)),
      h("span", {}, badges(notes)),
      h("span", { class: "quiet" }, bytes(message.payload_bytes)),
    ),
    h("pre", { tabindex: 0 }, message.payload),
    facts({
      Exchange: exchangeLink({ vhost, name: message.exchange }),
      "Routing key": message.routing_key,
      Arrived: when(message.arrived_at),
      Due: when(message.due_at),
      Expires: when(message.expires_at),
      Requeues: message.delivery_count || undefined,
      Died: history.length > 0 ? history.map(({ cause, when }) => h("div", {}, `${cause}, ${when}`)) : undefined,
      Properties: pairs(properties),
      Headers: pairs(/** @type {Table | undefined} */ (headers)),
    }),
    buttons,
  );
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {object} source
 * @param {string} source.title
 * @param {string[]} source.path Its second part is the vhost.
 * @param {Record<string, string>} [source.query]
 * @param {HTMLElement} [source.buttons]
 * @param {(message: Message) => Content} [source.buttonsOf]
 */
export function messages(refresher, { title, path, query, buttons, buttonsOf }) {
  const list = h("div");
  const pages = h("div");
  const position = h("input", { type: "number", min: 1, value: 1, required: true });
  let offset = 0;

  const reload = refresher.watch(async () => {
    try {
      /** @type {{ total: number, messages: Message[] }} */
      const { total, messages } = await get(path, { ...query, offset, count: PAGE_SIZE, truncate: SHOWN_BYTES });
      const shown = messages.map((message) => details(path[1], message, buttonsOf?.(message)));
      list.replaceChildren(
        ...(shown.length > 0 ? shown : [empty(total ? "No messages this far back." : "No messages.")]),
      );
      update(pages, pager({ offset, size: PAGE_SIZE, total }, turnTo));
    } catch (error) {
      // A user may see a queue without permission to read it. The rest of the view still works then.
      list.replaceChildren(empty(reason(error)));
      update(pages);
    }
  });

  /** @param {number} to */
  function turnTo(to) {
    offset = to;
    position.value = String(to + 1);
    reload();
  }

  const jump = h(
    "form",
    { class: "actions" },
    h("label", { class: "check" }, "From position", position),
    h("button", {}, "Show"),
  );
  jump.onsubmit = (event) => {
    event.preventDefault();
    turnTo(position.valueAsNumber - 1);
  };
  return card(title, [list, pages], [jump, buttons]);
}
