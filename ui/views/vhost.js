// One vhost: its settings, limits and permissions.

import { go, link } from "../address.js";
import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { openDialog } from "../parts/dialog.js";
import { text } from "../parts/fields.js";
import { button, card, facts, heading, sideBySide } from "../parts/layout.js";
import { limits } from "../parts/limits.js";
import { permissions } from "../parts/permissions.js";
import { editVhost } from "./vhosts.js";

/** @param {string} name */
function remove(name) {
  const typed = text("Type its name to confirm", { required: true });
  openDialog({
    title: `Delete ${name}?`,
    text: "All its queues, messages, exchanges, policies and permissions are lost for good.",
    fields: [typed],
    verb: "Delete",
    danger: true,
    async act() {
      if (typed.value() !== name) throw new Error("That is not this vhost's name.");
      await send("DELETE", ["vhosts", name]);
      go("vhosts");
      return `Deleted ${name}.`;
    },
  });
}

/** @type {import("../refresher.js").View} */
export function vhost(refresher, name) {
  const about = h("div");
  const edit = h("div");
  refresher.poll(async () => {
    /** @type {Vhost} */
    const vhost = await get(["vhosts", name]);
    const { description, default_queue_type, tracing } = vhost;
    update(
      about,
      facts({
        Description: description || "None",
        "Default queue type": default_queue_type,
        Tracing: tracing ? "On" : "Off",
      }),
    );
    update(
      edit,
      button("Edit", () => editVhost(vhost)),
    );
  });
  return [
    heading(name, { above: link("Vhosts", "vhosts"), buttons: button("Delete", () => remove(name), "danger") }),
    sideBySide(
      card("Settings", about, edit),
      limits(refresher, ["vhost-limits", name], { "max-connections": "Connections", "max-queues": "Queues" }),
    ),
    permissions(refresher, "vhost", name),
  ];
}
