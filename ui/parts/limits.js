// The limits of a user or a vhost, with the dialog that changes them.

import { get, put, send } from "../api.js";
import { h, update } from "../dom.js";
import { count } from "../format.js";
import { openDialog } from "./dialog.js";
import { number } from "./fields.js";
import { button, card, facts } from "./layout.js";

/**
 * @param {import("../refresher.js").Refresher} refresher
 * @param {string[]} path
 * @param {Record<string, string>} labels By the limits' names in the API
 */
export function limits(refresher, path, labels) {
  /** @type {Record<string, number>} */
  let values = {};
  const shown = h("div");
  refresher.poll(async () => {
    values = /** @type {{ value: typeof values }[]} */ (await get(path))[0]?.value ?? {};
    const texts = Object.entries(labels).map(([key, label]) => [
      label,
      values[key] >= 0 ? count(values[key]) : "No limit",
    ]);
    update(shown, facts(Object.fromEntries(texts)));
  });

  function edit() {
    const before = values;
    const fields = Object.entries(labels).map(([key, label]) => ({
      key,
      ...number(label, { min: 0, placeholder: "No limit", value: before[key] >= 0 && before[key] }),
    }));
    openDialog({
      title: "Limits",
      fields,
      verb: "Save",
      async act() {
        for (const { key, value } of fields.filter(({ key, value }) => value() !== before[key])) {
          await (value() === undefined ? send("DELETE", [...path, key]) : put([...path, key], { value: value() }));
        }
        return "Saved.";
      },
    });
  }
  return card("Limits", shown, button("Edit", edit));
}
