// The permissions and topic permissions of one user or in one vhost, with the dialogs that set and clear them.

import { link } from "../address.js";
import { exchangeInPath, get, put, send } from "../api.js";
import { h } from "../dom.js";
import { openDialog } from "./dialog.js";
import { row, text, vhostField } from "./fields.js";
import { actions, button, card } from "./layout.js";
import { shortList } from "./short-list.js";

/** @typedef {Partial<Permission & TopicPermission>} Grant */
/** @typedef {{ title: string, path: string, byExchange: boolean, rights: ("configure" | "write" | "read")[], about: string, none: string }} Kind */

/** @type {Kind[]} */
const KINDS = [
  {
    title: "Permissions",
    path: "permissions",
    byExchange: false,
    rights: ["configure", "write", "read"],
    about: "Each is a regular expression for the names of queues and exchanges. An empty one allows nothing.",
    none: "None, so no access.",
  },
  {
    title: "Topic permissions",
    path: "topic-permissions",
    byExchange: true,
    rights: ["write", "read"],
    about: "Each is a regular expression for routing keys. An empty one allows nothing.",
    none: "None, so any routing key is allowed.",
  },
];

/** @type {(word: string) => string} */
const capitalised = (word) => word[0].toUpperCase() + word.slice(1);

/** @type {(label: string, value: string | undefined) => import("./fields.js").Field<string>} */
const fixedIfKnown = (label, value) => text(label, { required: true, value, disabled: value !== undefined });

/**
 * The API would replace what the user has with the new patterns, which start as “.*”.
 * @param {string} path
 * @param {Grant} wanted
 */
async function refuseToReplace(path, { user, vhost = "", exchange }) {
  /** @type {Grant[]} */
  const grants = await get(["vhosts", vhost, path]);
  if (grants.some((grant) => grant.user === user && grant.exchange === exchange)) {
    throw new Error(`“${user}” has such permissions in “${vhost}” already. Change them with Edit.`);
  }
}

/**
 * @param {Kind} kind
 * @param {Grant} grant
 */
function edit({ title, path, byExchange, rights, about }, grant) {
  const user = fixedIfKnown("User", grant.user);
  const vhost = vhostField(grant.vhost);
  const scope = byExchange ? { exchange: fixedIfKnown("Exchange", grant.exchange) } : {};
  const patterns = Object.fromEntries(
    rights.map((right) => [right, text(capitalised(right), { value: grant[right] ?? ".*" })]),
  );
  const fields = Object.entries({ ...scope, ...patterns });
  openDialog({
    title,
    text: about,
    fields: [row(user, vhost), ...fields.map(([, field]) => field)],
    verb: "Save",
    async act() {
      if (grant.user === undefined || grant.vhost === undefined) {
        await refuseToReplace(path, { user: user.value(), vhost: vhost.value(), exchange: scope.exchange?.value() });
      }
      await put(
        [path, vhost.value(), user.value()],
        Object.fromEntries(fields.map(([name, field]) => [name, field.value()])),
      );
      return "Saved.";
    },
  });
}

/**
 * @param {Kind} kind
 * @param {Grant} grant
 */
function clear({ title, path }, { vhost = "", user = "", exchange }) {
  const outcome = exchange === undefined ? "has no access to" : `may use any routing key on ${exchange} in`;
  openDialog({
    title: `Clear ${title.toLowerCase()}?`,
    text: `Then ${user} ${outcome} ${vhost}. This applies to open connections too.`,
    verb: "Clear",
    danger: true,
    act: () =>
      send("DELETE", [path, vhost, user, ...(exchange === undefined ? [] : [exchangeInPath(exchange)])]).then(
        () => "Cleared.",
      ),
  });
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {"user" | "vhost"} owner
 * @param {string} name
 */
export function permissions(refresher, owner, name) {
  const other = owner === "user" ? "vhost" : "user";
  return KINDS.map((kind) => {
    /** @type {(field: keyof Grant) => import("./table.js").Column<Grant>} */
    const column = (field) => ({ title: capitalised(field), cell: (grant) => h("code", {}, grant[field]) });
    const { node, show } = shortList({
      columns: [
        { title: capitalised(other), cell: ({ [other]: name = "" }) => link(name, `${other}s`, name) },
        ...(kind.byExchange ? [column("exchange")] : []),
        ...kind.rights.map(column),
        {
          title: "",
          cell: (grant) =>
            actions(
              button("Edit", () => edit(kind, grant)),
              button("Clear", () => clear(kind, grant)),
            ),
        },
      ],
      key: (grant) => [grant[other], grant.exchange],
      none: kind.none,
    });
    refresher.poll(async () => show(await get([`${owner}s`, name, kind.path])));
    return card(
      kind.title,
      node,
      button("Grant", () => edit(kind, { [owner]: name })),
    );
  });
}
