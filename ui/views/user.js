// One user: tags, limits and permissions.

import { go, link } from "../address.js";
import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { openDialog } from "../parts/dialog.js";
import { badges, button, card, facts, heading, sideBySide } from "../parts/layout.js";
import { limits } from "../parts/limits.js";
import { permissions } from "../parts/permissions.js";
import { session } from "../session.js";
import { editUser } from "./users.js";

/** @param {string} name */
function remove(name) {
  openDialog({
    title: `Delete ${name}?`,
    text: name === session()?.name ? "This is you, and you will be locked out." : "The user's connections are closed.",
    verb: "Delete",
    danger: true,
    async act() {
      await send("DELETE", ["users", name]);
      go("users");
      return `Deleted ${name}.`;
    },
  });
}

/** @type {import("../refresher.js").View} */
export function user(refresher, name) {
  const about = h("div");
  const edit = h("div");
  refresher.poll(async () => {
    /** @type {User} */
    const user = await get(["users", name]);
    update(
      about,
      facts({ Tags: user.tags.length ? badges(user.tags) : "None", Password: user.password_hash ? "Set" : "None" }),
    );
    update(
      edit,
      button("Edit", () => editUser(user)),
    );
  });
  return [
    heading(name, { above: link("Users", "users"), buttons: button("Delete", () => remove(name), "danger") }),
    sideBySide(
      card("Account", about, edit),
      limits(refresher, ["user-limits", name], { "max-connections": "Connections", "max-channels": "Channels" }),
    ),
    permissions(refresher, "user", name),
  ];
}
