// One connection: its traffic, its channels or its sessions and links, and the client's properties.

import { go, link } from "../address.js";
import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { byteRate, bytes, duration, moment, utf8Bytes } from "../format.js";
import { chart } from "../parts/chart.js";
import { countColumn, rateColumn, UNACKED } from "../parts/columns.js";
import { openDialog } from "../parts/dialog.js";
import { text } from "../parts/fields.js";
import { pastRates, loaderWithHistory } from "../parts/history.js";
import { badges, button, card, facts, heading, pairs, sideBySide } from "../parts/layout.js";
import { sessions } from "../parts/sessions.js";
import { shortList } from "../parts/short-list.js";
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
    Protocol: connection.protocol,
    State: stateOf(connection),
    User: `${connection.user}, by ${connection.auth_mechanism}`,
    Vhost: connection.vhost,
    Since: moment(connection.connected_at),
    Heartbeat: connection.timeout ? duration(connection.timeout * 1000) : "Off",
    "Largest frame": bytes(connection.frame_max),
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
  for (const node of [channelCard, ...links.cards]) node.hidden = true;
  const load = loaderWithHistory(["connections", name], ["data_rates"]);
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
    const hasSessions = connection.protocol === "AMQP 1-0";
    if (hasSessions) links.show(connection.vhost, await get(["connections", name, "sessions"]));
    else channels.show(await get(["connections", name, "channels"], { sort: "number" }));
    for (const node of hasSessions ? links.cards : [channelCard]) node.hidden = false;
  });
  return [
    heading(name, { above: link("Connections", "connections"), buttons: button("Close", () => close(name), "danger") }),
    sideBySide(rates.node, card("Connection", about)),
    channelCard,
    ...links.cards,
    card("Client properties", client),
  ];
}
