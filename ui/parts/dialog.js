// The dialogs in which all changes are made. If the broker refuses a change, the dialog stays open and shows why.

import { get } from "../api.js";
import { h } from "../dom.js";
import { reason } from "../format.js";
import { announceChange } from "../refresher.js";
import { actions, button } from "./layout.js";

const NOTICE_MS = 6000;

/** @param {string} text */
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
      if (!node.isConnected) notify(reason(error));
    });
    node.ariaBusy = null;
  };
  return node;
}

/**
 * @param {object} question
 * @param {string} question.title
 * @param {string} [question.text]
 * @param {{ node: HTMLElement }[]} [question.fields]
 * @param {string} question.verb
 * @param {boolean} [question.danger]
 * @param {() => Promise<string>} question.act Makes the change, and says what it has done.
 */
export function ask({ title, text, fields = [], verb, danger, act }) {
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
 * Opens a dialog that names what would be lost, with freshly loaded figures.
 * @template Subject
 * @param {string[]} path
 * @param {(subject: Subject) => void} open
 */
export const withCurrent = (path, open) =>
  /** @type {Promise<Subject>} */ (get(path)).then(open, (error) => notify(reason(error)));
