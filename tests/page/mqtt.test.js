// MQTT connections, sessions and retained messages.

import assert from "node:assert/strict";
import mqtt from "mqtt";
import { address, api, card, MARKUP, perform, press, sees, seesFigure, story } from "./harness.js";

/** @param {import("mqtt").IClientOptions} options */
const connect = (options) =>
  mqtt.connectAsync(`mqtt://${address("mqtt")}`, { protocolVersion: 5, reconnectPeriod: 0, ...options });

story("a device is found by its client id, and its session is deleted while it is away", async (tab, open) => {
  const device = await connect({ clientId: MARKUP, clean: false, properties: { sessionExpiryInterval: 3600 } });
  await device.subscribeAsync(`${MARKUP}/+`, { qos: 2, nl: true });
  await open("connections?name=onerror");
  await sees(tab, "MQTT 5-0", "td");
  await sees(tab, MARKUP, "td");
  await tab.locator("tbody a").click();
  await sees(tab, `${MARKUP}/+2no local`, "[aria-label=Subscriptions] tr");
  await seesFigure(tab, "Dropped at QoS 0", "0");
  await card(tab, "Connection").getByRole("link").click();
  await seesFigure(tab, "Ends", "1 h after its connection");

  await device.endAsync();
  await open("mqtt");
  await sees(tab, `${MARKUP}/away1`, "tr");
  await tab.locator("tbody a").click();
  await sees(tab, MARKUP, "h1");
  await perform(tab, "Delete");
  await sees(tab, "No sessions.");
  assert.deepEqual(await api("GET", "queues"), []);
});

story("retained messages are found by a filter, shown as text, and deleted", async (tab, open) => {
  const device = await connect({});
  const topics = [MARKUP, "..", ...Array.from({ length: 12 }, (_, number) => `plant/${number + 10}/state`)];
  for (const topic of topics) await device.publishAsync(topic, `on ${MARKUP}`, { qos: 1, retain: true });
  await device.endAsync();
  await open("mqtt");
  await sees(tab, `${MARKUP}on ${MARKUP}`, "summary");
  const retained = card(tab, "Retained messages");
  await retained.locator("summary").first().click();
  await perform(retained, "Delete");
  await sees(tab, "13 in this vhost");

  /** @param {string} filter */
  async function search(filter) {
    await retained.getByLabel("Topic filter").fill(filter);
    await press(retained, "Show");
  }
  await search("plant#");
  await sees(tab, "invalid filter");
  await search("plant/+/state");
  await press(retained, "Next");
  await sees(tab, "plant/21/state", "summary");
  await perform(retained, "Delete all that match");
  await sees(tab, "Deleted 12 messages.");
  const { messages } = await api("GET", "mqtt/retained/%2F");
  assert.deepEqual([messages.length, messages[0].topic], [1, MARKUP]);
});
