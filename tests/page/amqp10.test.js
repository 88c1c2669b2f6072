// Connections and messages of AMQP 1.0.

import assert from "node:assert/strict";
import { once } from "node:events";
import rhea from "rhea";
import { amqp, api, card, MARKUP, perform, sees, seesFigure, story } from "./harness.js";

/** Declares a queue, and opens a connection with a link to it. @param {string} queue */
async function connectTo(queue) {
  await api("PUT", `queues/%2F/${queue}`, { durable: true });
  const { hostname: host, port } = new URL(amqp);
  const login = { host, port: Number(port), username: "guest", password: "guest", reconnect: false };
  const client = rhea.create_container({ id: `${queue} ${MARKUP}` }).connect(login);
  client.on("disconnected", () => {});
  const sender = client.open_sender({ name: `to ${MARKUP}`, target: `/queues/${queue}` });
  await once(sender, "sendable");
  /** @type {(message: import("rhea").Message, footer?: Buffer) => Promise<unknown>} */
  const publish = (message, footer = Buffer.alloc(0)) => {
    sender.send(Buffer.concat([rhea.message.encode(message), footer]), undefined, 0);
    return once(sender, "accepted");
  };
  return { client, publish };
}

story("a connection is found by its container, shows its sessions and links, and is closed", async (tab, open) => {
  const { client, publish } = await connectTo("linked");
  const closed = once(client, "connection_error");
  await publish({ body: "order" });
  const receiver = client.open_receiver({ name: "in", source: "/queues/linked", autoaccept: false, credit_window: 0 });
  receiver.add_credit(18);
  await once(receiver, "message");

  await open("connections?name=LINKED");
  await sees(tab, `linked ${MARKUP}`, "td");
  await sees(tab, "AMQP 1-0", "td");
  await open("queues/%2F/linked");
  await card(tab, "Consumers").getByRole("link").click();
  await seesFigure(tab, "Protocol", "AMQP 1-0");
  await sees(tab, /^011/, "[aria-label=Sessions] tbody tr");
  await sees(tab, `to ${MARKUP}/queues/linked`, "[aria-label='Incoming links'] tr");
  await sees(tab, /^17$/, "[aria-label='Outgoing links'] td");
  assert.equal(await card(tab, "Outgoing links").getByRole("link").getAttribute("href"), "#/queues/%2F/linked");
  assert.equal(await card(tab, "Channels").count(), 0);

  await perform(tab, "Close", { Reason: "Stocktaking" });
  await closed;
  assert.match(JSON.stringify(client.error), /Stocktaking/);
});

story("a message shows its sections and its decoded body, with every digit of a long number", async (tab, open) => {
  const { client, publish } = await connectTo("decoded");
  const long = rhea.types.wrap_ulong(Buffer.from("0020000000000001", "hex"));
  // rhea would put a footer before the body, which the standard does not allow.
  const footer = Buffer.from("\x00\x53\x78\xc1\x0d\x02\xa3\x05x-sum\xa1\x03abc", "latin1");
  await publish(
    {
      durable: true,
      subject: MARKUP,
      message_annotations: { "x-opt-origin": "shop" },
      application_properties: { serial: long },
      body: { note: MARKUP },
    },
    footer,
  );
  client.close();

  await open("queues/%2F/decoded");
  await sees(tab, "amqp-value", "summary");
  await tab.locator("summary").click();
  await sees(tab, `"note": "${MARKUP}"`, "pre");
  await seesFigure(tab, "Header", "durable: true");
  await sees(tab, `subject: ${MARKUP}`, ".pair");
  await seesFigure(tab, "Application properties", "serial: 9007199254740993");
  await seesFigure(tab, "Annotations", "x-opt-origin: shop");
  await seesFigure(tab, "Footer", "x-sum: abc");
  assert.doesNotMatch(await tab.locator(".message").innerText(), /9007199254740992/);
});
