// A broker and a headless Chromium for one file of tests. `SPRINGHARE` and `CHROMIUM` name other programs than the
// debug build and the `chromium` on the path. A test fails if the page throws, alerts, or loads from elsewhere.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Tab */

export const MARKUP = "<img src=x onerror=alert(1)>";
export const GUEST = `Basic ${btoa("guest:guest")}`;
const PATIENCE_MS = 20_000;

export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--host-resolver-rules=MAP *.test 127.0.0.1"],
});

const data = await mkdtemp(join(tmpdir(), "springhare-page-"));
export const program =
  process.env.SPRINGHARE ?? fileURLToPath(new URL("../../target/debug/springhare", import.meta.url));
const cluster = fileURLToPath(new URL("../../scripts/cluster", import.meta.url));
const ports = ["amqp", "http", "mqtt", "stomp", "web-mqtt", "web-stomp"].map((flag) => `--${flag}=127.0.0.1:0`);
const [command, ...options] = process.argv[1].endsWith("cluster.test.js")
  ? [cluster, "--binary", program, "--port", "0", "--dir", data]
  : [program, ...ports, "--data-dir", data];
const broker = spawn(command, [...options, "--shards", "2"], { stdio: ["ignore", "pipe", "pipe"] });
const ended = once(broker, "close");
let log = "";
broker.stderr.on("data", (text) => (log += text));
const [ready] = await Promise.race([once(createInterface(broker.stdout), "line"), ended]);
export const [site, amqp] = [/http:\S+/, /amqp:\S+/].map((url) => url.exec(ready)?.[0] ?? assert.fail(log));
/** What follows this scheme in the URL that the broker has announced. @type {(scheme: string) => string} */
export const address = (scheme) => ready.split(` ${scheme}://`)[1].split(" ")[0];

export async function stopBroker() {
  broker.kill();
  await ended;
}

after(async () => {
  await browser.close();
  await stopBroker();
  await rm(data, { recursive: true });
});

/**
 * Calls the API as guest, to prepare data or to see what the page has done.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
export async function api(method, path, body) {
  const headers = { authorization: GUEST };
  const response = await fetch(`${site}/api/${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
  return text && JSON.parse(text);
}

/** @type {(queue: string, payload: string, properties?: object) => Promise<unknown>} */
export const enqueue = (routing_key, payload, properties = {}) =>
  api("POST", "exchanges/%2F/amq.default/publish", { routing_key, payload, payload_encoding: "string", properties });

/** @type {(list: string) => Promise<string[]>} */
export const names = async (list) => (await api("GET", list)).map((/** @type {Named} */ { name }) => name);

/**
 * @param {Tab} tab
 * @param {string} user
 * @param {string} password
 */
export async function logIn(tab, user, password) {
  await tab.getByLabel("User").fill(user);
  await tab.getByLabel("Password").fill(password);
  await tab.keyboard.press("Enter");
}

/**
 * A test that starts at the overview, logged in as guest.
 * @param {string} name
 * @param {(tab: Tab, open: (place: string) => Promise<unknown>) => Promise<void>} tell
 */
export function story(name, tell) {
  test(name, async (context) => {
    const tab = await browser.newPage();
    context.after(() => tab.close());
    tab.setDefaultTimeout(PATIENCE_MS);
    /** @type {string[]} */
    const mishaps = [];
    tab.on("pageerror", (error) => mishaps.push(String(error.stack)));
    tab.on("dialog", (alert) => mishaps.push(`alert: ${alert.message()}`));
    tab.on("console", (line) => line.text().includes("Content Security Policy") && mishaps.push(line.text()));
    tab.on("request", (request) => new URL(request.url()).origin !== site && mishaps.push(request.url()));
    await tab.goto(site);
    await logIn(tab, "guest", "guest");
    await sees(tab, "Overview", "h1");
    await tell(tab, (place) => tab.goto(`${site}/#/${place}`)).finally(() => assert.deepEqual(mishaps, []));
    assert.equal(await tab.locator("img[src=x]").count(), 0);
  });
}

/** Waits for this text, in an element of this kind. @type {(tab: Tab, text: string | RegExp, within?: string) => Promise<void>} */
export const sees = (tab, text, within = "body") => tab.locator(within).filter({ hasText: text }).first().waitFor();

/** @type {(tab: Tab, name: string, value: string) => Promise<void>} */
export const seesFigure = (tab, name, value) => sees(tab, new RegExp(`^${name}${value}$`), "dl > div");

/** @type {(within: Tab | import("playwright-core").Locator, name: string) => Promise<void>} */
export const press = (within, name) => within.getByRole("button", { name, exact: true }).first().click();

/** @type {(tab: Tab, title: string) => import("playwright-core").Locator} */
export const card = (tab, name) => tab.getByRole("region", { name, exact: true });

/**
 * Fills in the open dialog and submits it.
 * @param {Tab} tab
 * @param {Record<string, string | boolean>} fields By their labels
 * @param {Record<string, string>} keys Values for the keys that the dialog offers
 */
export async function submit(tab, fields = {}, keys = {}) {
  const dialog = tab.getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) {
    const field = dialog.getByLabel(new RegExp(`^${label}`)).first();
    if (typeof value === "boolean") await field.setChecked(value);
    else if (await field.evaluate((node) => node instanceof HTMLSelectElement)) await field.selectOption(value);
    else await field.fill(value);
  }
  for (const [key, value] of Object.entries(keys)) {
    await press(dialog, key);
    await tab.keyboard.insertText(value);
  }
  await dialog.locator("button.primary").click();
}

/**
 * Presses a button, submits its dialog, and waits until that has succeeded.
 * @param {Tab | import("playwright-core").Locator} within
 * @param {string} button
 * @param {Record<string, string | boolean>} [fields]
 * @param {Record<string, string>} [keys]
 */
export async function perform(within, button, fields, keys) {
  const tab = "page" in within ? within.page() : within;
  await press(within, button);
  await submit(tab, fields, keys);
  await tab.locator("dialog").waitFor({ state: "detached" });
}
