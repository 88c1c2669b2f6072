// One connection: its traffic, what it has open in its protocol, and the client's properties.

import { go, link } from "../address.js";
import { get, getExact, send } from "../api.js";
import { h, update } from "../dom.js";
import { byteRate, bytes, count, duration, moment, utf8Bytes } from "../format.js";
import { chart } from "../parts/chart.js";
import { countColumn, rateColumn, UNACKED } from "../parts/columns.js";
import { openDialog } from "../parts/dialog.js";
import { text } from "../parts/fields.js";
import { pastRates, loaderWithHistory } from "../parts/history.js";
import { badges, button, card, facts, heading, pairs, sideBySide } from "../parts/layout.js";
import { mqttSubscriptions } from "../parts/mqtt-subscriptions.js";
import { sessions } from "../parts/sessions.js";
import { shortList } from "../parts/short-list.js";
import { subscriptionList, publisherList } from "../parts/stream-clients.js";
import { clientName, stateOf } from "./connections.js";

/** @type {import("../parts/table.js").Layout<Channel>} */
const CHANNELS = {
  columns: [
    { title: "Channel", cell: ({ number }) => number },
    {
      title: "Mode",
      cell: ({ confirm, transactional }) => badges([confirm && "confirms", transactional && "transactions"]),
    },
    countColumn("Consumers", "consumer_count"),
    countColumn("Prefetch", "prefetch_count"),
    UNACKED,
    countColumn("Unconfirmed", "messages_unconfirmed"),
    rateColumn("Published", "publish"),
    rateColumn("Delivered", "deliver_get"),
  ],
  key: ({ number }) => [number],
  none: "No channels.",
};

/** @param {string} name */
function close(name) {
  const reason = text("Reason, which the client is told", {
    value: "Closed by an operator",
    required: true,
  });
  openDialog({
    title: "Close this connection?",
    text: "Its unacked messages are requeued, and its exclusive queues are deleted.",
    fields: [reason],
    verb: "Close",
    danger: true,
    async act() {
      await send("DELETE", ["connections", name], { headers: { "X-Reason": utf8Bytes(reason.value()) } });
      go("connections");
      return "Closed.";
    },
  });
}

/** @param {Connection} connection */
const factsOf = (connection) =>
  facts({
    Name: clientName(connection),
    Container: connection.container_id,
    "Client id": connection.client_id && link(connection.client_id, "mqtt", connection.vhost, connection.client_id),
    Protocol: connection.protocol,
    State: stateOf(connection),
    User: connection.client_id ? connection.user : `${connection.user}, by ${connection.auth_mechanism}`,
    Vhost: connection.vhost,
    Since: moment(connection.connected_at),
    Heartbeat: connection.timeout ? duration(connection.timeout * 1000) : "Off",
    "Largest frame": connection.client_id ? undefined : bytes(connection.frame_max),
    "Dropped at QoS 0": connection.client_id && count(connection.messages_dropped),
  });

/** @type {import("../refresher.js").View} */
export function connection(refresher, name) {
  const [about, client] = [h("div"), h("div")];
  const rates = chart("Traffic", byteRate, {
    axis: bytes,
    least: 128,
    round: (value) => 2 ** Math.ceil(Math.log2(value)),
  });
  const channels = shortList(CHANNELS);
  const channelCard = card("Channels", channels.node);
  const links = sessions();
  const [publishers, subscriptions] = [publisherList("stream"), subscriptionList()];
  const streamCards = [card("Publishers", publishers.node), card("Consumers", subscriptions.node)];
  const filters = mqttSubscriptions();
  for (const node of [channelCard, filters.card, ...links.cards, ...streamCards]) node.hidden = true;
  const load = loaderWithHistory(["connections", name], ["data_rates"]);

  /** Fills the cards of the connection's protocol, and returns them. @param {Connection} connection */
  async function loadCards({ protocol, vhost, subscription_details }) {
    if (subscription_details) {
      filters.show(vhost, subscription_details);
      return [filters.card];
    }
    if (protocol === "stream") {
      publishers.show(await getExact(["stream", "connections", vhost, name, "publishers"]));
      subscriptions.show(await getExact(["stream", "connections", vhost, name, "consumers"]));
      return streamCards;
    }
    if (protocol === "AMQP 1-0") {
      links.show(vhost, await get(["connections", name, "sessions"]));
      return links.cards;
    }
    channels.show(await get(["connections", name, "channels"], { sort: "number" }));
    return [channelCard];
  }

  refresher.poll(async () => {
    /** @type {Connection} */
    const connection = await load();
    update(about, factsOf(connection));
    update(client, pairs(connection.client_properties));
    const { recv_oct_details: received, send_oct_details: sent } = connection;
    rates.add(
      { "From client": received?.rate, "To client": sent?.rate },
      pastRates({ "From client": received, "To client": sent }),
    );
    for (const node of await loadCards(connection)) node.hidden = false;
  });
  return [
    heading(name, { above: link("Connections", "connections"), buttons: button("Close", () => close(name), "danger") }),
    sideBySide(rates.node, card("Connection", about)),
    channelCard,
    filters.card,
    ...links.cards,
    ...streamCards,
    card("Client properties", client),
  ];
}
