// What other sites, proxies and odd names can and cannot do to the page.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { test } from "node:test";
import { api, browser, enqueue, logIn, MARKUP, names, press, sees, site, story, submit } from "./harness.js";

/**
 * Opens a tab on a server of the test's own.
 * @param {import("node:test").TestContext} context
 * @param {import("node:http").RequestListener} answer
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
async function tabAtOtherServer(context, answer, options) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  const tab = await browser.newPage(options);
  context.after(() => tab.close().then(() => server.close()));
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await tab.goto(`http://localhost:${port}/broker/`);
  return tab;
}

/** @type {(html: string) => import("node:http").RequestListener} */
const serving = (html) => (_, response) => response.setHeader("content-type", "text/html").end(html);

test("another site cannot write, even if the browser knows the password", async (context) => {
  // As plain text, this form's one field is a valid file of definitions.
  const field = `<input name='{"vhosts":[{"name":"forged"}],"rest":"' value='"}'>`;
  const form = `<form method=post enctype=text/plain action=${site}/api/definitions>${field}<button>Go</button></form>`;
  const tab = await tabAtOtherServer(context, serving(form), {
    httpCredentials: { username: "guest", password: "guest" },
  });
  const [answer] = await Promise.all([tab.waitForResponse(/definitions/), press(tab, "Go")]);
  assert.equal(answer.status(), 403);
  assert.deepEqual(await names("vhosts"), ["/"]);

  await api("POST", "definitions", JSON.parse(answer.request().postData() ?? ""));
  assert.deepEqual(await names("vhosts"), ["/", "forged"]);
});

test("another site cannot frame the page", async (context) => {
  const tab = await tabAtOtherServer(context, serving(`<iframe src=${site}></iframe>`));
  assert.match(tab.frames()[1].url(), /^chrome-error:/);
});

test("the page works behind a path prefix", async (context) => {
  const tab = await tabAtOtherServer(context, (incoming, response) => {
    const { url = "", method, headers } = incoming;
    if (!url.startsWith("/broker/")) return void response.writeHead(404).end();
    const forwarded = request(site + url.slice("/broker".length), { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
    );
    incoming.pipe(forwarded);
  });
  await logIn(tab, "guest", "guest");
  await tab.locator("nav").getByRole("link", { name: "Queues" }).click();
  await press(tab, "New queue");
  await submit(tab, { Name: "proxied", Vhost: "/" });
  await sees(tab, "proxied", "h1");
});

story("the browser refuses to turn text into markup", async (tab) => {
  const assignment = tab.evaluate((markup) => (document.body.innerHTML = markup), MARKUP);
  await assert.rejects(assignment, /TrustedHTML/);
});

story("a queue named “.” is neither purged nor deleted, so the one named “contents” is safe", async (tab, open) => {
  await api("POST", "definitions", { queues: [".", "contents"].map((name) => ({ vhost: "/", name, durable: true })) });
  await open("queues/%2F/.");
  await press(tab, "Delete");
  await sees(tab, "cannot address the name", "#notices");
  assert.equal(await tab.getByRole("button", { name: "Purge" }).count(), 0);
  assert.equal(await tab.getByRole("dialog").count(), 0);
  assert.ok((await names("queues")).includes("contents"));
});

story("a message with forged and odd headers is shown like any other", async (tab, open) => {
  await api("PUT", "queues/%2F/odd", { durable: true });
  await enqueue("odd", "still here", {
    headers: { "x-death": [{ reason: { toString: 1 } }, null], [MARKUP]: [[MARKUP]] },
  });
  await open("queues/%2F/odd");
  await tab.locator("summary", { hasText: "still here" }).click();
  await sees(tab, `${MARKUP}: [["${MARKUP}"]]`, ".pair");
});
