// MQTT.js, stomp.js and the page in examples/browser, on pages of our own server under local and foreign names.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { after, test } from "node:test";
import mqtt from "mqtt";
import { address, api, browser, MARKUP, names, sees } from "./harness.js";

const LIBRARIES = '<script src="/mqtt.js"></script><script src="/stomp.js"></script>';
const FILES = {
  "/mqtt.js": "node_modules/mqtt/dist/mqtt.min.js",
  "/stomp.js": "node_modules/@stomp/stompjs/bundles/stomp.umd.min.js",
  "/example": "../../examples/browser/index.html",
  "/sensors.js": "../../examples/browser/sensors.js",
};

const pages = createServer(async (request, response) => {
  const path = request.url.split("?")[0];
  response.setHeader("content-type", path.endsWith(".js") ? "text/javascript" : "text/html");
  // A sandboxed page has the origin `null`.
  if (path === "/sandboxed") response.setHeader("content-security-policy", "sandbox allow-scripts");
  response.end(FILES[path] ? await readFile(new URL(FILES[path], import.meta.url)) : LIBRARIES);
}).listen(0, "127.0.0.1");
await once(pages, "listening");
const device = await mqtt.connectAsync(`mqtt://${address("mqtt")}`, { reconnectPeriod: 0 });
after(() => {
  device.end(true);
  pages.close();
});

/** Defines `openMqtt` and `openStomp` in a page. Each resolves to a client that has logged in. */
function defineClients({ mqttUrl, stompUrl }) {
  globalThis.openMqtt = (options) => globalThis.mqtt.connectAsync(mqttUrl, { reconnectPeriod: 0, ...options }, false);
  globalThis.openStomp = (connectHeaders) =>
    new Promise((resolve, reject) => {
      const client = new globalThis.StompJs.Client({ brokerURL: stompUrl, connectHeaders, reconnectDelay: 0 });
      client.onConnect = () => resolve(client);
      client.onStompError = (frame) => reject(new Error(frame.headers.message));
      client.onWebSocketClose = () => reject(new Error("closed"));
      client.activate();
    });
}

/** Opens a page of our server under the name `host`. Its clients reach the broker under the name `brokerHost`. */
async function open(context, host, path = "/", brokerHost = "127.0.0.1") {
  const tab = await browser.newPage();
  context.after(() => tab.close());
  await tab.goto(`http://${host}:${pages.address().port}${path}`);
  const url = (scheme) => `ws://${address(scheme).replace("127.0.0.1", brokerHost)}`;
  await tab.evaluate(defineClients, { mqttUrl: url("mqtt+ws"), stompUrl: url("stomp+ws") });
  return tab;
}

/** Whether MQTT.js and stomp.js get in with this name and password, or with none. */
const getsIn = (tab, user) =>
  tab.evaluate(async (user) => {
    const attempts = [
      globalThis.openMqtt(user && { username: user, password: user }),
      globalThis.openStomp(user && { login: user, passcode: user }),
    ];
    return (await Promise.allSettled(attempts)).map(({ status }) => status === "fulfilled");
  }, user);

for (const protocolVersion of [4, 5]) {
  test(`MQTT.js gets its own messages back at each QoS, with protocol level ${protocolVersion}`, async (context) => {
    const tab = await open(context, "localhost");
    const received = await tab.evaluate(async (protocolVersion) => {
      const client = await globalThis.openMqtt({ protocolVersion });
      await client.subscribeAsync("echo/+", { qos: 2 });
      const received = [];
      for (const qos of [0, 1, 2]) {
        const next = new Promise((resolve) => client.once("message", (topic, payload, packet) => resolve(packet)));
        await client.publishAsync("echo/a.b", "x".repeat(70_000 * qos), { qos });
        const packet = await next;
        received.push([packet.topic, packet.qos, packet.payload.length]);
      }
      await client.endAsync();
      return received;
    }, protocolVersion);
    assert.deepEqual(
      received,
      [0, 1, 2].map((qos) => ["echo/a.b", qos, 70_000 * qos]),
    );
  });
}

test("stomp.js gets text and bytes from a device, which gets its answer", async (context) => {
  const tab = await open(context, "localhost");
  await tab.evaluate(async () => {
    const client = await globalThis.openStomp();
    const subscribed = new Promise((resolve) => client.watchForReceipt("subscribed", resolve));
    const answer = (message) => client.publish({ destination: "/topic/answers", binaryBody: message.binaryBody });
    client.subscribe("/topic/questions", answer, { receipt: "subscribed" });
    await subscribed;
  });
  await device.subscribeAsync("answers");
  for (const payload of [Buffer.from("žluť"), Buffer.from([0xff, 0, 0xfe]), Buffer.alloc(200_000, 0x80)]) {
    device.publish("questions", payload);
    assert.deepEqual((await once(device, "message"))[1], payload);
  }
});

test("a device learns from the will of MQTT.js that its tab was closed", async (context) => {
  const tab = await open(context, "localhost");
  await device.subscribeAsync("tabs");
  await tab.evaluate(() => globalThis.openMqtt({ will: { topic: "tabs", payload: "gone" } }).then(() => {}));
  const [[, payload]] = await Promise.all([once(device, "message"), tab.close()]);
  assert.equal(String(payload), "gone");
});

test("a page from another host logs in as a user of its own, and never as guest", async (context) => {
  await api("PUT", "users/ada", { password: "ada", tags: "" });
  await api("PUT", "permissions/%2F/ada", { configure: ".*", write: ".*", read: ".*" });
  for (const [isLocal, ...place] of [
    [true, "localhost"],
    [true, "127.0.0.1"],
    [false, "localhost.shop.test"],
    [false, "localhost", "/sandboxed"],
    // The page's own name leads to the broker, as after DNS rebinding.
    [false, "shop.test", "/", "shop.test"],
  ]) {
    const tab = await open(context, ...place);
    const outcomes = [await getsIn(tab), await getsIn(tab, "guest"), await getsIn(tab, "ada")];
    assert.deepEqual(outcomes.flat(), [isLocal, isLocal, isLocal, isLocal, true, true], String(place));
  }
});

test("frames in the body of an HTTP request to the plain STOMP port have no effect", async (context) => {
  const tab = await open(context, "shop.test");
  const body = "\0CONNECT\n\n\0SEND\ndestination:/queue/posted\n\n\0DISCONNECT\n\n\0";
  const post = ([url, body]) => fetch(url, { method: "POST", mode: "no-cors", body }).catch(() => {});
  await tab.evaluate(post, [`http://${address("stomp")}`, body]);
  assert.ok(!(await names("queues")).includes("posted"));
});

test("the example shows the latest reading of each sensor, as text", async (context) => {
  const tab = await open(context, "localhost", `/example?port=${new URL(`ws://${address("stomp+ws")}`).port}`);
  await sees(tab, "Listening");
  device.publish("sensors/kitchen/temperature", "20");
  device.publish("sensors/kitchen/temperature", "21.5");
  device.publish("sensors/door", MARKUP);
  await sees(tab, MARKUP, "td");
  const cells = await tab.locator("td:not(:last-child)").allTextContents();
  assert.deepEqual(cells, ["sensors/kitchen/temperature", "21.5", "sensors/door", MARKUP]);
});
