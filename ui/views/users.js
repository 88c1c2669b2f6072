// The list of users, and the dialog that adds or changes one.

import { go, link } from "../address.js";
import { confirmSession, create, get, logIn, put } from "../api.js";
import { openDialog } from "../parts/dialog.js";
import { check, row, text } from "../parts/fields.js";
import { badges, button, heading } from "../parts/layout.js";
import { pagedList } from "../parts/paged-list.js";
import { basic, session } from "../session.js";

const TAGS = ["management", "policymaker", "monitoring", "administrator"];

/** @param {User} [user] */
export function editUser(user) {
  const name = text("Name", { required: true, value: user?.name, disabled: Boolean(user) });
  const password = text("Password", {
    type: "password",
    autocomplete: "new-password",
    placeholder: user ? "Unchanged" : "None",
  });
  const tags = [...new Set([...TAGS, ...(user?.tags ?? [])])].map((tag) => ({
    tag,
    ...check(tag, user?.tags.includes(tag)),
  }));
  openDialog({
    title: user ? "Edit user" : "New user",
    text: "Tags open this page and the HTTP API. An application needs none.",
    fields: [name, password, row(...tags)],
    verb: "Save",
    async act() {
      // The API replaces the whole user, so an unchanged password is sent back as it is now.
      /** @type {Partial<User>} */
      const { password_hash = "", hashing_algorithm } = user ? await get(["users", user.name]) : {};
      const secret = password.value() ? { password: password.value() } : { password_hash, hashing_algorithm };
      const body = { ...secret, tags: tags.filter(({ value }) => value()).map(({ tag }) => tag) };
      await (user ? put : create)(["users", name.value()], body);
      if (name.value() === session()?.name) {
        await (password.value() ? logIn(basic(name.value(), password.value())) : confirmSession());
      }
      go("users", name.value());
      return "Saved.";
    },
  });
}

/** @type {import("../parts/table.js").Column<User>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", cell: ({ name }) => link(name, "users", name) },
  { title: "Tags", cell: ({ tags }) => badges(tags) },
];

/** @type {import("../refresher.js").View} */
export const users = (refresher) => [
  heading("Users", { buttons: button("New user", () => editUser(), "primary") }),
  pagedList(refresher, {
    path: () => ["users"],
    columns: COLUMNS,
    fields: ["tags"],
    key: ({ name }) => [name],
    none: "No users.",
  }),
];
