// Logging in, and users, vhosts, policies and definitions.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import {
  api,
  card,
  logIn,
  MARKUP,
  names,
  perform,
  press,
  sees,
  seesFigure,
  stopBroker,
  story,
  submit,
} from "./harness.js";

story("a login outlasts a reload, sets no cookie, and ends with a logout", async (tab) => {
  await tab.reload();
  await sees(tab, "Overview", "h1");
  assert.deepEqual(await tab.context().cookies(), []);
  await press(tab, "Log out");
  await tab.reload();
  const refusal = tab.waitForResponse(/whoami/);
  await logIn(tab, "guest", "wrong");
  assert.equal(await (await refusal).headerValue("www-authenticate"), null);
  await sees(tab, "The user or the password is wrong.");
});

story("the chosen theme outlasts a reload", async (tab) => {
  const background = () => tab.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const light = await background();
  await press(tab, "Theme");
  await tab.reload();
  assert.notEqual(await background(), light);
});

story("a new user sees what the tags allow, until the account is deleted", async (tab, open) => {
  await open("users");
  await perform(tab, "New user", { Name: "zoë", Password: "pässword €", management: true });
  await perform(card(tab, "Permissions"), "Grant", { Vhost: "/", Configure: "", Read: "^mine" });
  await api("PUT", "queues/%2F/theirs", { durable: true });
  await press(tab, "Log out");
  await logIn(tab, "zoë", "pässword €");
  await sees(tab, "No such page", "h1");
  assert.deepEqual(await tab.locator("nav kbd").allTextContents(), ["g o", "g q", "g e", "g c", "g m"]);

  await open("");
  await seesFigure(tab, "Queues", "1");
  assert.equal(await card(tab, "Load per shard").count(), 0);
  await open("queues/%2F/theirs");
  await sees(tab, "refused for user 'zoë'", "[aria-label='Ready messages']");
  await seesFigure(tab, "Ready", "0");
  await api("DELETE", `users/${encodeURIComponent("zoë")}`);
  await sees(tab, "Log in", "button");
});

story("the last administrator cannot give up the tag", async (tab, open) => {
  await open("users/guest");
  await press(card(tab, "Account"), "Edit");
  await submit(tab, { administrator: false });
  await sees(tab, "'guest' is the last administrator", "dialog .problem");
  assert.deepEqual((await api("GET", "users/guest")).tags, ["administrator"]);
});

story("granting replaces no permissions, and editing starts from those that are there", async (tab, open) => {
  await api("PUT", "users/narrow", { password: "x", tags: [] });
  await api("PUT", "permissions/%2F/narrow", { configure: "", write: "^own", read: "^own" });
  await api("PUT", "topic-permissions/%2F/narrow", { exchange: "amq.topic", write: "^own", read: "" });
  const granted = () => Promise.all(["", "topic-"].map((kind) => api("GET", `users/narrow/${kind}permissions`)));
  const before = await granted();
  /** @type {[string, string, Record<string, string>][]} */
  const attempts = [
    ["users/narrow", "Permissions", { Vhost: "/" }],
    ["vhosts/%2F", "Permissions", { User: "narrow" }],
    ["users/narrow", "Topic permissions", { Vhost: "/", Exchange: "amq.topic" }],
  ];
  for (const [place, title, fields] of attempts) {
    await open(place);
    await sees(tab, decodeURIComponent(place.split("/")[1]), "h1");
    await press(card(tab, title), "Grant");
    await submit(tab, fields);
    await sees(tab, "Change them with Edit.", "dialog .problem");
    await tab.keyboard.press("Escape");
  }
  assert.deepEqual(await granted(), before);

  await perform(card(tab, "Permissions"), "Edit", { Read: "^more" });
  assert.deepEqual(await api("GET", "permissions/%2F/narrow"), { ...before[0][0], read: "^more" });
});

story("a policy is not saved with a blank pattern", async (tab, open) => {
  await open("policies");
  for (const kind of ["policy", "operator policy"]) {
    await press(tab, `New ${kind}`);
    await submit(tab, { Name: "cap", Vhost: "/" }, { "max-length": "1" });
    await sees(tab, "The pattern is blank.", "dialog .problem");
    await tab.keyboard.press("Escape");
  }
  assert.deepEqual([await names("policies"), await names("operator-policies")], [[], []]);
});

story("editing a user keeps the password, and adding one replaces nobody", async (tab, open) => {
  await api("PUT", "users/ann", { password: "old", tags: ["management", "custom"] });
  const before = await api("GET", "users/ann");
  await open("users");
  await press(tab, "New user");
  await submit(tab, { Name: "ann", Password: "new" });
  await sees(tab, "exists already", "dialog");

  await open("users/ann");
  await perform(card(tab, "Account"), "Edit", { administrator: true });
  assert.deepEqual(await api("GET", "users/ann"), { ...before, tags: ["management", "administrator", "custom"] });
  await perform(card(tab, "Topic permissions"), "Grant", { Vhost: "/", Exchange: "amq.topic", Write: "^ann" });
  await sees(tab, "^ann", "td");
  await perform(card(tab, "Topic permissions"), "Clear");
  assert.deepEqual(await api("GET", "users/ann/topic-permissions"), []);
});

story("changing one's own password keeps the session", async (tab, open) => {
  await api("PUT", "users/bob", { password: "old", tags: ["administrator"] });
  await press(tab, "Log out");
  await logIn(tab, "bob", "old");
  await sees(tab, "bob", "aside");
  await open("users/bob");
  await perform(card(tab, "Account"), "Edit", { Password: "new" });
  await open("users");
  await sees(tab, "guest", "td");
});

story("a vhost is created, limited, and deleted only by its name", async (tab, open) => {
  await open("vhosts");
  await perform(tab, "New vhost", { Name: "staging", Description: MARKUP, "Default queue type": "quorum" });
  await seesFigure(tab, "Default queue type", "quorum");
  await perform(card(tab, "Limits"), "Edit", { Queues: "7" });
  await seesFigure(tab, "Queues", "7");
  await perform(card(tab, "Limits"), "Edit", { Queues: "" });
  await seesFigure(tab, "Queues", "No limit");

  await press(tab, "Delete");
  await submit(tab, { "Type its name": "stage" });
  await sees(tab, "not this vhost's name", "dialog");
  await submit(tab, { "Type its name": "staging" });
  await sees(tab, "Deleted staging.");
  assert.deepEqual(await names("vhosts"), ["/"]);
});

story("policies take effect on a queue's page", async (tab, open) => {
  await api("PUT", "queues/%2F/capped", { durable: true });
  await open("policies");
  await perform(tab, "New policy", { Name: "cap", Vhost: "/", Pattern: "^cap" }, { "max-length": "100" });
  await perform(card(tab, "Policies"), "Edit", {}, { "message-ttl": "5000" });
  await perform(tab, "New operator policy", { Name: "top", Vhost: "/", Pattern: "." }, { "max-length": "10" });
  await open("queues/%2F/capped");
  await sees(tab, /^max-length: 10$/, ".pair");
  await sees(tab, /^message-ttl: 5000$/, ".pair");
  await open("policies");
  await perform(card(tab, "Policies"), "Delete");
  assert.deepEqual(await names("policies"), []);
});

story("exported definitions are imported again, and what is left out is named", async (tab, open) => {
  await api("PUT", "queues/%2F/saved", { durable: true });
  await open("definitions");
  const [download] = await Promise.all([tab.waitForEvent("download"), press(tab, "Download")]);
  const definitions = JSON.parse(await readFile(await download.path(), "utf8"));
  await api("DELETE", "queues/%2F/saved");

  /** @param {string} text */
  async function upload(text) {
    await tab
      .getByLabel("File")
      .setInputFiles({ name: "file.json", mimeType: "text/plain", buffer: Buffer.from(text) });
    await press(tab, "Import");
  }
  await upload("{ broken");
  await sees(tab, /\w/, "form .problem");
  const shovel = { component: "shovel", vhost: "/", name: "spade", value: {} };
  await upload(`\uFEFF${JSON.stringify({ ...definitions, parameters: [shovel] })}\r\n`);
  await sees(tab, "spade", "li");
  assert.ok((await names("queues")).includes("saved"));
});

story("the page says so when a queue or the broker is gone", async (tab, open) => {
  await open("queues/%2F/missing");
  await sees(tab, "does not exist", ".problem");
  await open("queues/%zz");
  await sees(tab, "No such page", "h1");
  await open("queues");
  await stopBroker();
  await sees(tab, "The broker does not answer.", ".problem");
});
