// Queues, exchanges and connections.

import assert from "node:assert/strict";
import { connect } from "amqplib";
import { amqp, api, card, enqueue, MARKUP, names, perform, press, sees, seesFigure, story, submit } from "./harness.js";

story("a queue whose name and messages are markup is declared, filled, purged and deleted", async (tab, open) => {
  await open("queues");
  await perform(tab, "New queue", { Name: MARKUP }, { "x-max-length": "5" });
  await sees(tab, MARKUP, "h1");
  assert.equal((await api("GET", `queues/%2F/${encodeURIComponent(MARKUP)}`)).arguments["x-max-length"], 5);

  await perform(tab, "Publish", { Body: MARKUP }, { message_id: MARKUP });
  await tab.locator("summary").click();
  await sees(tab, MARKUP, "pre");
  await sees(tab, `message_id: ${MARKUP}`, ".pair");
  await seesFigure(tab, "Ready", "1");

  await open("queues");
  await tab.getByRole("link", { name: MARKUP }).click();
  await perform(tab, "Purge");
  await seesFigure(tab, "Ready", "0");
  await perform(tab, "Delete");
  await sees(tab, `Deleted ${MARKUP}.`, "#notices");
  assert.ok(!(await names("queues")).includes(MARKUP));
});

story("a refusal stays in the dialog with its reason", async (tab, open) => {
  await open("queues");
  await press(tab, "New queue");
  await submit(tab, { Name: "refused" }, { "x-overflow": "sideways" });
  await sees(tab, "x-overflow", "dialog .problem");
  await submit(tab, {}, { "x-expires": "soon" });
  await sees(tab, "“x-expires” is not a number", "dialog .problem");
});

story("browsing at a far position consumes nothing, and moving takes from the front", async (tab, open) => {
  const [from, to] = ["a/b?c#d %41+é", "moved"];
  for (const name of [from, to]) await api("PUT", `queues/%2F/${encodeURIComponent(name)}`, { durable: true });
  for (let number = 1; number <= 35; number++) await enqueue(from, `order ${number};`);
  await open(`queues/%2F/${encodeURIComponent(from)}`);
  await tab.getByLabel("From position").fill("23");
  await press(tab, "Show");
  await sees(tab, "order 23;", "details:first-child");
  await press(tab, "Next");
  await sees(tab, "33–35 of 35");

  await perform(tab, "Move", { "To queue": to, "How many": "4" });
  await sees(tab, "Moved 4 messages.");
  await seesFigure(tab, "Ready", "31");
  await open(`queues/%2F/${to}`);
  await sees(tab, "order 1;", "details:first-child");
});

story("a move that stops at the target's limit says so, and loses nothing", async (tab, open) => {
  await api("PUT", "queues/%2F/plenty", { durable: true });
  await api("PUT", "queues/%2F/tight", { durable: true, arguments: { "x-max-length": 2 } });
  for (let number = 1; number <= 5; number++) await enqueue("plenty", `order ${number};`);
  await open("queues/%2F/plenty");
  await press(tab, "Move");
  await submit(tab, { "To queue": "tight" });
  await sees(tab, "Moved 2 messages and left 3 here: queue 'tight' has reached its length limit.", "dialog .problem");
  await seesFigure(tab, "Ready", "3");
});

story("a purge names its counts, and takes messages that await a retry only when asked", async (tab, open) => {
  const retries = { "x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000 };
  await api("PUT", "queues/%2F/retrying", { durable: true, arguments: retries });
  for (const body of ["retried", "ready", "ready"]) await enqueue("retrying", body);
  await api("POST", "queues/%2F/retrying/get", { count: 1, ackmode: "reject_requeue_true", encoding: "auto" });
  await open("queues/%2F/retrying");
  await press(tab, "Delete");
  await sees(tab, "its 3 messages are lost", "dialog");
  await tab.keyboard.press("Escape");
  await press(tab, "Purge");
  await sees(tab, "It has 2 ready messages.", "dialog");
  await submit(tab);
  await sees(tab, "Purged 2 messages.", "#notices");
  assert.equal((await api("GET", "queues/%2F/retrying")).messages_delayed, 1);

  await perform(tab, "Purge", { "Also purge 1 message awaiting a retry": true });
  await sees(tab, "Purged 1 message.", "#notices");
  assert.equal((await api("GET", "queues/%2F/retrying")).messages_delayed, 0);
});

story("a dead letter shows why it died, and is replayed", async (tab, open) => {
  const deadLetters = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" };
  await api("PUT", "queues/%2F/work", { durable: true, arguments: deadLetters });
  await api("PUT", "queues/%2F/dead", { durable: true });
  await enqueue("work", "job");
  await api("POST", "queues/%2F/work/get", { count: 1, ackmode: "reject_requeue_false", encoding: "auto" });
  await open("queues/%2F/dead");
  await seesFigure(tab, "Ready", "1");
  await press(tab, "Show");
  await sees(tab, "rejected in work", "summary");
  await perform(tab, "Replay");
  await sees(tab, "Moved 1 message.");
  assert.equal((await api("GET", "queues/%2F/work")).messages, 1);
});

story("an exchange routes while it is bound", async (tab, open) => {
  await api("PUT", "queues/%2F/bound", { durable: true });
  await open("exchanges");
  await perform(tab, "New exchange", { Name: "events", Type: "topic" });
  await perform(card(tab, "Outgoing bindings"), "Bind", { Name: "bound", "Routing key": "a/b~%.#" });
  await perform(tab, "Publish", { "Routing key": "a/b~%.c" });
  assert.equal((await api("GET", "queues/%2F/bound")).messages, 1);

  await perform(tab, "Unbind");
  await press(tab, "Publish");
  await submit(tab, { "Routing key": "a/b~%.c" });
  await sees(tab, "no queue took it", "dialog");
  await tab.keyboard.press("Escape");
  await perform(tab, "Delete");
  assert.ok(!(await names("exchanges")).includes("events"));
});

story("delayed messages are listed and dropped", async (tab, open) => {
  await open("exchanges");
  await perform(tab, "New exchange", { Name: "later", Type: "x-delayed-message" }, { "x-delayed-type": "direct" });
  for (const Body of ["first", "second", "third"]) await perform(tab, "Publish", { Body }, { "x-delay": "600000" });
  await sees(tab, "third", "summary");
  await tab.locator("summary", { hasText: "second" }).click();
  await perform(tab, "Drop this message");
  const { messages } = await api("GET", "exchanges/%2F/later/delayed");
  assert.deepEqual(
    messages.map((/** @type {Message} */ { payload }) => payload),
    ["first", "third"],
  );
  await press(tab, "Delete");
  await sees(tab, "2 delayed messages are lost", "dialog");
  await tab.keyboard.press("Escape");
  await press(tab, "Drop many");
  await submit(tab);
  await sees(tab, "Either give a message id or choose all", "dialog .problem");
  await submit(tab, { "All messages": true });
  await sees(tab, "Dropped 2 messages.");
});

story("a consumer leads to its connection, which is closed with a reason", async (tab, open) => {
  const client = await connect(amqp, { clientProperties: { connection_name: `billing ${MARKUP}` } });
  const closed = new Promise((resolve) => client.on("close", resolve).on("error", resolve));
  const channel = await client.createChannel();
  await channel.assertQueue("consumed");
  await channel.prefetch(17);
  await channel.consume("consumed", () => {}, { consumerTag: MARKUP });

  await open("connections?name=BILLING");
  await sees(tab, `billing ${MARKUP}`, "td");
  await open("queues/%2F/consumed");
  await sees(tab, MARKUP, "td");
  await card(tab, "Consumers").getByRole("link").click();
  await sees(tab, /^17$/, "[aria-label=Channels] td");
  await perform(tab, "Close", { Reason: "Wartung – bis später" });
  assert.match(String(await closed), /Wartung – bis später/);
});

story("the overview charts rates, backlog, latency and each shard", async (tab) => {
  await api("PUT", "queues/%2F/busy", { durable: true });
  for (let number = 0; number < 50; number++) await enqueue("busy", "", { delivery_mode: 2 });
  await sees(tab, /Published (?!0\/s)\d/, ".legend");
  await sees(tab, /Sync p99 \d/, ".legend");
  await sees(tab, /Shard 0 \d+ %Shard 1 \d+ %/, ".legend");
  await sees(tab, "busy", "[aria-label='Longest queues'] tbody tr:first-child");
  await card(tab, "Backlog").locator("path.series-0[d*=L]").waitFor({ state: "attached" });
});

story("a chart still shows a backlog that was gone before the page was reloaded", async (tab, open) => {
  await api("PUT", "queues/%2F/emptied", { durable: true });
  for (let number = 0; number < 40; number++) await enqueue("emptied", "");
  const sampled = () => api("GET", "queues/%2F/emptied?lengths_age=10&lengths_incr=10");
  while ((await sampled()).messages_details.samples[0].sample !== 40) await tab.waitForTimeout(200);
  await api("DELETE", "queues/%2F/emptied/contents");
  await open("queues/%2F/emptied");
  await tab.reload();
  await sees(tab, "Ready 0", "[aria-label=Backlog] .legend");
  await sees(tab, /^40200$/, "[aria-label=Backlog] .labels");
});

story("of 10,000 queues one page is fetched, and the keyboard finds any", async (tab) => {
  const name = (/** @type {number} */ number) => `many-${String(number).padStart(4, "0")}`;
  const queues = Array.from({ length: 10_000 }, (_, number) => ({ vhost: "/", name: name(number), durable: true }));
  await api("POST", "definitions", { queues });
  await enqueue("many-7777", "needle");

  const answer = tab.waitForResponse(/api\/queues.*page_size=50/);
  await tab.keyboard.type("gq");
  assert.ok((await (await answer).body()).length < 20_000);
  await tab.keyboard.type("/many-");
  await sees(tab, "1–50 of 10,000");
  await press(tab, "Last");
  await sees(tab, "many-9999", "td");
  await press(tab, "Ready");
  await sees(tab, "many-7777", "tbody tr:first-child");

  await tab.keyboard.press("/");
  await tab.keyboard.press("ArrowDown");
  await enqueue("many-0001", "one");
  await enqueue("many-0001", "two");
  await sees(tab, "many-0001", "tbody tr:first-child");
  await tab.keyboard.press("Enter");
  await sees(tab, "many-7777", "h1");
  await tab.goBack();
  assert.equal(await tab.getByRole("searchbox").inputValue(), "many-");
});
