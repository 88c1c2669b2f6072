// The two charts that the broker as a whole and each queue have.

import { count, rate, rateOf } from "../format.js";
import { chart } from "./chart.js";

export function traffic() {
  const rates = chart("Message rates", rate);
  const backlog = chart("Backlog", count);
  return {
    nodes: [rates.node, backlog.node],
    /** @param {Backlog & { message_stats?: Rates }} of */
    add(of) {
      rates.add({
        Published: rateOf(of, "publish"),
        Delivered: rateOf(of, "deliver_get"),
        Acked: rateOf(of, "ack"),
        Redelivered: rateOf(of, "redeliver"),
      });
      backlog.add({ Ready: of.messages_ready ?? 0, Unacked: of.messages_unacknowledged ?? 0 });
    },
  };
}
