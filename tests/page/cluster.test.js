// The harness gives this file three nodes, and the page of the first.

import { api, story } from "./harness.js";

story("the overview and a quorum queue show a node that has gone down", async (tab, open) => {
  const queue = { durable: true, arguments: { "x-queue-type": "quorum", "x-queue-leader-locator": "client-local" } };
  await api("PUT", "queues/%2F/orders", queue);
  await tab.getByRole("row", { name: /^c running/ }).waitFor();

  process.kill(Number((await api("GET", "nodes/c")).os_pid), "SIGKILL");
  await tab.getByRole("row", { name: /^c down/ }).waitFor();
  await open("queues/%2F/orders");
  for (const name of [/^a leader/, /^b follower/, /^c down/]) await tab.getByRole("row", { name }).waitFor();
});
