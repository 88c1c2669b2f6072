// Declaring, browsing and watching a stream.

import assert from "node:assert/strict";
import { connect } from "amqplib";
import { amqp, api, card, enqueue, MARKUP, perform, press, sees, seesFigure, story } from "./harness.js";

story("a stream is declared, browsed, and shows its consumers' lag and its stored offsets", async (tab, open) => {
  await open("queues");
  await perform(tab, "New stream", { Name: "events" }, { "x-max-age": "12h" });
  await seesFigure(tab, "Greatest age", "12 h");
  for (const name of ["Purge", "Move", "Replay"]) assert.equal(await tab.getByRole("button", { name }).count(), 0);
  for (let number = 0; number < 25; number++) await enqueue("events", `event ${number} ${MARKUP}`);
  await seesFigure(tab, "Next offset", "25");

  const messages = card(tab, "Messages");
  /** @type {(label: string, value: string) => Promise<void>} */
  const jump = (label, value) =>
    messages
      .getByLabel(label)
      .fill(value)
      .then(() => messages.getByLabel(label).press("Enter"));
  await jump("From offset", "12");
  await sees(tab, `event 21 ${MARKUP}`, "summary");
  await press(messages, "Next");
  await sees(tab, "23–25 of 25", ".pager");
  await jump("From time", "2999-01-01T00:00:01");
  await sees(tab, "No messages from here on.");
  await jump("From time", "2001-01-01T00:00:01");
  await sees(tab, "event 0 ", "summary");

  const client = await connect(amqp);
  const channel = await client.createChannel();
  await channel.prefetch(5);
  await channel.consume("events", () => {}, { consumerTag: MARKUP, arguments: { "x-stream-offset": "first" } });
  await sees(tab, /guest420$/, "[aria-label=Consumers] tbody tr");
  await client.close();

  // Only a client of the stream protocol can store an offset, so this answer stands in for one.
  const body = '{"offsets":{"\\" 9007199254740993":18446744073709551615},"writers":{"shop":9007199254740993}}';
  await tab.route("**/tracking", (route) => route.fulfill({ body }));
  await sees(tab, /^" 900719925474099318446744073709551615$/, "[aria-label='Stored offsets'] tr");
  await sees(tab, /^shop9007199254740993$/, "[aria-label=Sequences] tr");

  await open("queues");
  await perform(tab, "New stream", { Name: "invoices", Partitions: "2" }, { "x-max-length-bytes": "1000000" });
  await sees(tab, "invoices-1", "td");
  assert.equal((await api("GET", "queues/%2F/invoices-0")).retention.max_bytes, 1_000_000);
});
