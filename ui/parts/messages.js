// Shows the messages of a queue or a delayed exchange from any position, without taking them. The list does not
// refresh while the user reads it; it loads only on request or after a change.

import { exchangeLink } from "../address.js";
import { get } from "../api.js";
import { h, update } from "../dom.js";
import { asText, bytes, count, moment, reason } from "../format.js";
import { badges, card, empty, facts, pairs } from "./layout.js";
import { pager } from "./table.js";

/** @import { Content } from "../dom.js" */

export const PAGE_SIZE = 10;
export const SHOWN_BYTES = 50_000;
export const SUMMARY_CHARACTERS = 200;

/** One entry of `x-death`, in which a publisher can put anything. @param {Table} death */
const describeDeath = ({ reason, queue, count, time }) => ({
  cause: `${asText(reason)} in ${asText(queue)}`,
  when: `${count === 1 ? "once" : `${asText(count)} times, first`} on ${moment(typeof time === "number" ? time * 1000 : null)}`,
});

/** The body as text, with notes on its form. @param {Payload} message */
export function bodyOf({ amqp10, payload, payload_encoding, payload_bytes }) {
  if (amqp10?.body !== undefined) {
    const { body } = amqp10;
    const text = typeof body === "string" ? body : JSON.stringify(body, null, 2);
    return { text, notes: [amqp10.body_type, amqp10.truncated && "shortened"] };
  }
  const notes = [
    amqp10 && amqp10.body_type !== "data" && `encoded ${amqp10.body_type}`,
    payload_encoding === "base64" && "Base64",
    payload_bytes > SHOWN_BYTES ? `first ${bytes(SHOWN_BYTES)}` : amqp10?.truncated && "shortened",
  ];
  return { text: payload, notes };
}

/** A section that is a map. It comes as a list of entries if its keys are not all text. @param {unknown} map */
const mapSection = (map) => (Array.isArray(map) ? asText(map) : pairs(Object(map)));

/**
 * The sections of an AMQP 1.0 message. Its header, and what the broker has added, are only among its properties for
 * AMQP 0-9-1.
 * @param {Amqp10Sections} sections
 * @param {Table} converted
 */
function sectionFacts({ message_annotations, properties, application_properties, footer }, converted) {
  const { delivery_mode, priority, expiration, headers } = converted;
  const header = Object.entries({ durable: delivery_mode === 2, priority, ttl: expiration });
  /** @param {[string, unknown]} entry */
  const isOther = ([name]) =>
    ![message_annotations, application_properties].some((map) => Object.hasOwn(Object(map), name));
  const others = Object.entries(Object(headers)).filter(isOther);
  return {
    Protocol: "AMQP 1.0",
    Header: pairs(Object.fromEntries(header.filter(([, value]) => value !== undefined))),
    Properties: pairs(properties),
    "Application properties": mapSection(application_properties),
    Annotations: mapSection(message_annotations),
    Footer: Object.keys(Object(footer)).length > 0 ? mapSection(footer) : undefined,
    "Other headers": others.length > 0 ? pairs(Object.fromEntries(others)) : undefined,
  };
}

/**
 * @param {string} vhost
 * @param {Message} message
 * @param {string} place The message's position in its queue, or its offset in its stream.
 * @param {Content} [buttons]
 */
export function messageDetails(vhost, message, place, buttons) {
  const { headers, ...properties } = message.properties;
  const { "x-death": deaths } = /** @type {Table} */ (headers ?? {});
  const history = Array.isArray(deaths) ? deaths.map((death) => describeDeath(Object(death))) : [];
  const body = bodyOf(message);
  /** @type {(ms: number | null) => string | undefined} */
  const when = (ms) => (ms ? moment(ms) : undefined);
  return h(
    "details",
    { class: "message" },
    h(
      "summary",
      {},
      h("span", { class: "quiet" }, place),
      h("span", {}, message.routing_key),
      h("code", {}, body.text.slice(0, SUMMARY_CHARACTERS)),
      h("span", {}, badges([history[0]?.cause, ...body.notes])),
      h("span", { class: "quiet" }, bytes(message.payload_bytes)),
    ),
    h("pre", { tabindex: 0 }, body.text),
    facts({
      Exchange: exchangeLink({ vhost, name: message.exchange }),
      "Routing key": message.routing_key,
      Arrived: when(message.arrived_at),
      Due: when(message.due_at),
      Expires: when(message.expires_at),
      Requeues: message.delivery_count || undefined,
      Died: history.length > 0 ? history.map(({ cause, when }) => h("div", {}, `${cause}, ${when}`)) : undefined,
      ...(message.amqp10
        ? sectionFacts(message.amqp10, message.properties)
        : { Properties: pairs(properties), Headers: pairs(/** @type {Table | undefined} */ (headers)) }),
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
      const shown = messages.map((message) =>
        messageDetails(path[1], message, count(message.offset + 1), buttonsOf?.(message)),
      );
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
