// The login form, and the buttons for single sign-on.

import { logIn, Refusal } from "../api.js";
import { h } from "../dom.js";
import { reason } from "../format.js";
import { form } from "../parts/dialog.js";
import { text } from "../parts/fields.js";
import { brand } from "../parts/menu.js";
import { basic } from "../session.js";
import { beginSignOn } from "../sign-on.js";

/** RabbitMQ's reasons, in plain words. */
const REASONS = new Map([
  ["Not_Authorized", "The user or the password is wrong."],
  ["Not management user", "This user has no tag that opens the page."],
]);

/** @param {unknown} error */
function explain(error) {
  throw error instanceof Refusal ? new Error(REASONS.get(error.message) ?? error.message) : error;
}

function passwordForm() {
  const name = text("User", { required: true, autocomplete: "username" });
  const password = text("Password", { type: "password", autocomplete: "current-password" });
  const submit = h("button", { class: "primary" }, "Log in");
  return form([name.node, password.node], [submit], () => logIn(basic(name.value(), password.value())).catch(explain));
}

/** @param {unknown} error */
function signOnProblem(error) {
  const isRefused = error instanceof Refusal && error.message === "Not_Authorized";
  const cause = isRefused ? "The broker refuses the token. Its log says why." : reason(error);
  return h("p", { class: "problem", role: "alert" }, REASONS.get(cause) ?? cause);
}

/**
 * @param {import("../sign-on.js").SignOnSettings} settings
 * @param {unknown} signOnError
 */
export function login(settings, signOnError) {
  const buttons = Object.values(settings.oauth_resource_servers ?? {}).map((server) =>
    form([], [h("button", { class: "primary" }, `Log in with ${server.label}`)], () => beginSignOn(server)),
  );
  const problem = signOnError ? signOnProblem(signOnError) : null;
  return h(
    "main",
    { class: "login card" },
    brand(),
    problem,
    buttons,
    settings.oauth_disable_basic_auth ? null : passwordForm(),
  );
}
