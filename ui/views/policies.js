// Policies, and for administrators operator policies, with the dialogs that set and delete them.

import { create, get, put, send } from "../api.js";
import { h } from "../dom.js";
import { countColumn, VHOST } from "../parts/columns.js";
import { openDialog } from "../parts/dialog.js";
import { choice, number, row, text, vhostField } from "../parts/fields.js";
import { OPERATOR_POLICY_KEYS, POLICY_KEYS } from "../parts/known-keys.js";
import { actions, button, card, heading, pairs } from "../parts/layout.js";
import { shortList } from "../parts/short-list.js";
import { tableField } from "../parts/table-field.js";
import { hasRole } from "../session.js";

const QUEUES = ["queues", "classic_queues", "quorum_queues", "streams"];
const ORDINARY = {
  title: "Policies",
  noun: "policy",
  path: "policies",
  keys: POLICY_KEYS,
  targets: ["all", "exchanges", ...QUEUES],
};
const OPERATOR = {
  title: "Operator policies",
  noun: "operator policy",
  path: "operator-policies",
  keys: OPERATOR_POLICY_KEYS,
  targets: QUEUES,
};

/**
 * @param {typeof ORDINARY} kind
 * @param {Policy} [policy]
 */
function edit({ noun, path, keys, targets }, policy) {
  const name = text("Name", { required: true, value: policy?.name, disabled: Boolean(policy) });
  const vhost = vhostField(policy?.vhost);
  const pattern = text("Pattern", { value: policy?.pattern, placeholder: "^orders\\." });
  const target = choice(
    "Applies to",
    [...new Set([...targets, policy?.["apply-to"] ?? targets[0]])],
    policy?.["apply-to"],
  );
  const priority = number("Priority", { value: policy?.priority ?? 0, required: true });
  const definition = tableField("Definition", keys, policy?.definition);
  openDialog({
    title: `${policy ? "Edit" : "New"} ${noun}`,
    text: "Of those whose pattern matches a name, only the one with the highest priority applies.",
    fields: [row(name, vhost), row(pattern, target, priority), definition],
    verb: "Save",
    async act() {
      // To the API, as to RabbitMQ's, an empty pattern matches every name.
      if (pattern.value().trim() === "") throw new Error("The pattern is blank. To match every name, write “.*”.");
      const body = {
        pattern: pattern.value(),
        "apply-to": target.value(),
        priority: priority.value(),
        definition: definition.value(),
      };
      await (policy ? put : create)([path, vhost.value(), name.value()], body);
      return "Saved.";
    },
  });
}

/**
 * @param {typeof ORDINARY} kind
 * @param {Policy} policy
 */
function remove({ noun, path }, { vhost, name }) {
  openDialog({
    title: `Delete ${name}?`,
    text: `What this ${noun} applies to falls under the next that matches, if any does.`,
    verb: "Delete",
    danger: true,
    act: () => send("DELETE", [path, vhost, name]).then(() => `Deleted ${name}.`),
  });
}

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {typeof ORDINARY} kind
 */
function list(refresher, kind) {
  /** @type {import("../parts/table.js").Column<Policy>[]} */
  const columns = [
    { title: "Name", cell: ({ name }) => name },
    VHOST,
    { title: "Pattern", cell: ({ pattern }) => h("code", {}, pattern) },
    { title: "Applies to", cell: (policy) => policy["apply-to"] },
    { title: "Definition", cell: ({ definition }) => pairs(definition) },
    countColumn("Priority", "priority"),
    {
      title: "",
      cell: (policy) =>
        actions(
          button("Edit", () => edit(kind, policy)),
          button("Delete", () => remove(kind, policy)),
        ),
    },
  ];
  const { node, show } = shortList({ columns, key: ({ vhost, name }) => [vhost, name], none: "None." });
  refresher.poll(async () => show(await get([kind.path])));
  return card(
    kind.title,
    node,
    button(`New ${kind.noun}`, () => edit(kind)),
  );
}

/** @type {import("../refresher.js").View} */
export const policies = (refresher) => [
  heading("Policies"),
  list(refresher, ORDINARY),
  hasRole("administrator") && list(refresher, OPERATOR),
];
