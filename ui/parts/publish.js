// The dialog that publishes a message.

import { call, exchangeInPath } from "../api.js";
import { openDialog } from "./dialog.js";
import { check, lines, row, text } from "./fields.js";
import { HEADERS, PROPERTIES } from "./known-keys.js";
import { tableField } from "./table-field.js";

/**
 * @param {Named} exchange
 * @param {string} [queue] The routing key, if the user is not to choose one
 */
export function publish({ vhost, name }, queue) {
  const key = text("Routing key");
  const body = lines("Body");
  const persistent = check("Persistent", true);
  const base64 = check("The body is in Base64");
  const headers = tableField("Headers", queue ? {} : HEADERS);
  const properties = tableField("Properties", PROPERTIES);
  openDialog({
    title: `Publish to ${queue ?? exchangeInPath(name)}`,
    fields: [...(queue ? [] : [key]), body, row(persistent, base64), headers, properties],
    verb: "Publish",
    async act() {
      /** @type {{ routed: boolean }} */
      const { routed } = await call("POST", ["exchanges", vhost, exchangeInPath(name), "publish"], {
        body: {
          routing_key: queue ?? key.value(),
          payload: body.value(),
          payload_encoding: base64.value() ? "base64" : "string",
          properties: { delivery_mode: persistent.value() ? 2 : 1, headers: headers.value(), ...properties.value() },
        },
      });
      if (!routed) throw new Error("The message was published, but no queue took it.");
      return "Published.";
    },
  });
}
