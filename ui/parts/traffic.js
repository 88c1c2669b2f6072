// The two charts that the broker as a whole and each queue have.

import { count, rate, rateOf } from "../format.js";
import { chart } from "./chart.js";
import { pastRates, pastValues } from "./history.js";

/**
 * @param {ReturnType<typeof chart>} rates
 * @param {{ message_stats?: Rates }} of
 * @param {Record<string, string>} events For the name of each line, its event in `message_stats`
 */
export function addMessageRates(rates, of, events) {
  const lines = Object.entries(events);
  rates.add(
    Object.fromEntries(lines.map(([name, event]) => [name, rateOf(of, event)])),
    pastRates(Object.fromEntries(lines.map(([name, event]) => [name, of.message_stats?.[`${event}_details`]]))),
  );
}

export function traffic() {
  const rates = chart("Message rates", rate);
  const backlog = chart("Backlog", count);
  return {
    nodes: [rates.node, backlog.node],
    /** @param {Backlog & { message_stats?: Rates }} of */
    add(of) {
      const events = { Published: "publish", Delivered: "deliver_get", Acked: "ack", Redelivered: "redeliver" };
      addMessageRates(rates, of, events);
      backlog.add(
        { Ready: of.messages_ready ?? 0, Unacked: of.messages_unacknowledged ?? 0 },
        pastValues({
          Ready: of.messages_ready_details?.samples,
          Unacked: of.messages_unacknowledged_details?.samples,
        }),
      );
    },
  };
}
