// One MQTT session: when it ends, its will and its subscriptions.

import { go, link } from "../address.js";
import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { duration, moment } from "../format.js";
import { openDialog } from "../parts/dialog.js";
import { badge, button, card, facts, heading } from "../parts/layout.js";
import { mqttSubscriptions } from "../parts/mqtt-subscriptions.js";

/** The Session Expiry Interval of a session that never ends. */
const FOR_EVER = 0xffff_ffff;

/** @param {MqttSession} session */
export const presenceOf = ({ connected }) => (connected ? badge("connected", "good") : badge("away"));

/** @param {MqttSession} session */
export function endOf({ expires_at, session_expiry_interval: seconds }) {
  if (expires_at !== null) return moment(expires_at);
  if (seconds === FOR_EVER) return "Never";
  return seconds === 0 ? "With its connection" : `${duration(seconds * 1000)} after its connection`;
}

/** @param {MqttSession} session */
function factsOf(session) {
  const { vhost, node, disconnected_at, will } = session;
  return facts({
    State: presenceOf(session),
    Vhost: vhost,
    Node: node ?? undefined,
    "Away since": disconnected_at === null ? undefined : moment(disconnected_at),
    Ends: endOf(session),
    "Topic of its will": will?.topic,
    "Will is due": will?.due_at ? moment(will.due_at) : undefined,
  });
}

/** @param {string[]} path */
const remove = (path) =>
  openDialog({
    title: "Delete this session?",
    text: "Its connection is closed, its will is published, and its queues are deleted with their messages.",
    verb: "Delete",
    danger: true,
    async act() {
      await send("DELETE", path);
      go("mqtt");
      return "Deleted.";
    },
  });

/** @type {import("../refresher.js").View} */
export function mqttSession(refresher, vhost, clientId) {
  const path = ["mqtt", "sessions", vhost, clientId];
  const [about, subscriptions] = [h("div"), mqttSubscriptions()];
  refresher.poll(async () => {
    /** @type {MqttSession} */
    const session = await get(path);
    update(about, factsOf(session));
    subscriptions.show(vhost, session.subscriptions);
  });
  return [
    heading(clientId, { above: link("MQTT", "mqtt"), buttons: button("Delete", () => remove(path), "danger") }),
    card("Session", about),
    subscriptions.card,
  ];
}
