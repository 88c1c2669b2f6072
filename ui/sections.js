// The table of views, from which the menu, the shortcuts and the meaning of an address all come.

import { hasRole } from "./session.js";
import { connection } from "./views/connection.js";
import { connections } from "./views/connections.js";
import { definitions } from "./views/definitions.js";
import { exchange } from "./views/exchange.js";
import { exchanges } from "./views/exchanges.js";
import { mqttSession } from "./views/mqtt-session.js";
import { mqtt } from "./views/mqtt.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { user } from "./views/user.js";
import { users } from "./views/users.js";
import { vhost } from "./views/vhost.js";
import { vhosts } from "./views/vhosts.js";

/**
 * @typedef {object} Section
 * @property {string} path
 * @property {string} title
 * @property {string} key What leads here after `g`
 * @property {import("./session.js").Role} [role]
 * @property {Record<number, import("./refresher.js").View | undefined>} views By the number of names that follow the path
 */

/** @type {Section[]} */
const SECTIONS = [
  { path: "", title: "Overview", key: "o", views: { 0: overview } },
  { path: "queues", title: "Queues", key: "q", views: { 0: queues, 2: queue } },
  { path: "exchanges", title: "Exchanges", key: "e", views: { 0: exchanges, 2: exchange } },
  { path: "connections", title: "Connections", key: "c", views: { 0: connections, 1: connection } },
  { path: "mqtt", title: "MQTT", key: "m", views: { 0: mqtt, 2: mqttSession } },
  { path: "policies", title: "Policies", key: "p", role: "policymaker", views: { 0: policies } },
  { path: "users", title: "Users", key: "u", role: "administrator", views: { 0: users, 1: user } },
  { path: "vhosts", title: "Vhosts", key: "v", role: "administrator", views: { 0: vhosts, 1: vhost } },
  { path: "definitions", title: "Definitions", key: "d", role: "administrator", views: { 0: definitions } },
];

/** The sections that the user's tags allow. */
export const sections = () => SECTIONS.filter(({ role }) => !role || hasRole(role));
