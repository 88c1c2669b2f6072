// Shows the login, or the menu and the view that the address names.

import { currentAddress } from "./address.js";
import { confirmSession } from "./api.js";
import { h } from "./dom.js";
import { onKey } from "./keyboard.js";
import { heading } from "./parts/layout.js";
import { menu } from "./parts/menu.js";
import { sections } from "./sections.js";
import { endExpiredSession, session } from "./session.js";
import { finishSignOn, renewTokenIfDue, signOnSettings } from "./sign-on.js";
import { applyTheme } from "./theme.js";
import { login } from "./views/login.js";
import { Refresher } from "./refresher.js";

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let refresher = new Refresher();

applyTheme();
const settings = await signOnSettings();
/** Why the single sign-on that has just ended has failed. It is shown once. @type {unknown} */
let signOnError = await finishSignOn(settings).catch((error) => error);

const nowhere = () => [
  heading("No such page"),
  h("p", {}, "The address is wrong, or your tags do not allow this page."),
];

function render() {
  refresher.leave();
  refresher = new Refresher();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!session()) {
    document.title = "Log in · springhare";
    root.replaceChildren(login(settings, signOnError));
    signOnError = undefined;
    root.querySelector("input")?.focus();
    return;
  }
  const [first, ...names] = currentAddress().path ?? [];
  const section = sections().find(({ path }) => path === first);
  const view = section?.views[names.length] ?? nowhere;
  root.replaceChildren(menu(sections(), section), h("main", {}, refresher.banner, view(refresher, ...names)));
  const title = root.querySelector("h1");
  document.title = `${title?.textContent} · springhare`;
  title?.focus();
  scrollTo(0, 0);
}

endExpiredSession();
setInterval(endExpiredSession, 1000);
setInterval(renewTokenIfDue, 1000);
addEventListener("hashchange", render);
addEventListener("session", render);
addEventListener("keydown", onKey);
render();
await confirmSession();
