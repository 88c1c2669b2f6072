// The login form.

import { logIn, Refusal } from "../api.js";
import { h } from "../dom.js";
import { form } from "../parts/dialog.js";
import { text } from "../parts/fields.js";
import { brand } from "../parts/menu.js";
import { basic } from "../session.js";

/** RabbitMQ's reasons, in plain words. */
const REASONS = new Map([
  ["Not_Authorized", "The user or the password is wrong."],
  ["Not management user", "This user has no tag that opens the page."],
]);

/** @param {unknown} error */
function explain(error) {
  throw error instanceof Refusal ? new Error(REASONS.get(error.message) ?? error.message) : error;
}

export function login() {
  const name = text("User", { required: true, autocomplete: "username" });
  const password = text("Password", { type: "password", autocomplete: "current-password" });
  const submit = h("button", { class: "primary" }, "Log in");
  return h(
    "main",
    { class: "login card" },
    form([brand(), name.node, password.node], [submit], () =>
      logIn(basic(name.value(), password.value())).catch(explain),
    ),
  );
}
