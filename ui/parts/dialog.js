// The dialogs in which all changes are made. If the broker refuses a change, the dialog stays open and shows why.

import { get } from "../api.js";
import { h } from "../dom.js";
import { reason } from "../format.js";
import { announceChange } from "../refresher.js";
import { actions, button } from "./layout.js";

const NOTICE_MS = 6000;

/**
 * Shows `text` as a notice for a few seconds, in place of any earlier notice.
 * @param {string} text
 */
export function notify(text) {
  const notice = h("p", {}, text);
  document.getElementById("notices")?.replaceChildren(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/**
 * A form that runs `submit`, never twice at once, and shows any error that it throws.
 * @param {import("../dom.js").Content} content
 * @param {HTMLElement[]} buttons
 * @param {() => Promise<unknown>} submit
 */
export function form(content, buttons, submit) {
  const problem = h("div", { role: "alert" });
  const node = h("form", {}, content, problem, actions(buttons));
  node.onsubmit = async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    problem.replaceChildren();
    await submit().catch((error) => {
      problem.append(h("p", { class: "problem" }, reason(error)));
      // The user may have closed the dialog while the request was running.
      if (!node.isConnected) notify(reason(error));
    });
    node.ariaBusy = null;
  };
  return node;
}

/**
 * Opens a modal dialog with a form that makes one change.
 * @param {object} options
 * @param {string} options.title
 * @param {string} [options.text]
 * @param {{ node: HTMLElement }[]} [options.fields]
 * @param {string} options.verb The label of the submit button.
 * @param {boolean} [options.danger] Styles the submit button as destructive.
 * @param {() => Promise<string>} options.act Makes the change, and returns the notice to show.
 */
export function openDialog({ title, text, fields = [], verb, danger, act }) {
  const content = [h("h2", {}, title), text ? h("p", {}, text) : null, fields.map(({ node }) => node)];
  const buttons = [
    button("Cancel", () => dialog.close()),
    h("button", { class: danger ? "primary danger" : "primary" }, verb),
  ];
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    form(content, buttons, async () => {
      notify(await act());
      dialog.close();
      announceChange();
    }),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Loads the object at the API path `path` and passes it to `open`, so that a dialog that deletes or purges the
 * object shows current message counts.
 * @template Subject
 * @param {string[]} path
 * @param {(subject: Subject) => void} open
 */
export const loadThenOpen = (path, open) =>
  /** @type {Promise<Subject>} */ (get(path)).then(open, (error) => notify(reason(error)));
