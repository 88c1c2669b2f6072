// Export and import of definitions.

import { call, send } from "../api.js";
import { h } from "../dom.js";
import { form, notify } from "../parts/dialog.js";
import { file } from "../parts/fields.js";
import { card, heading, sideBySide } from "../parts/layout.js";

async function download() {
  const href = URL.createObjectURL(await (await send("GET", ["definitions"])).blob());
  h("a", { href, download: `definitions-${new Date().toISOString().slice(0, 10)}.json` }).click();
  URL.revokeObjectURL(href);
}

function exporting() {
  const about =
    "Vhosts, users, permissions, policies, exchanges, queues and bindings, but no messages. The file holds password hashes.";
  return card("Export", form(h("p", {}, about), [h("button", { class: "primary" }, "Download")], download));
}

function importing() {
  const about =
    "Takes a file from springhare or RabbitMQ, and merges it with what is here. Its users, permissions and policies replace those of the same name. An invalid file changes nothing.";
  const chosen = file("File");
  const report = h("div", { role: "status" });
  const upload = async () => {
    report.replaceChildren();
    /** @type {{ left_out?: string[] } | null} */
    const answer = await call("POST", ["definitions"], { body: chosen.value() });
    const leftOut = answer?.left_out ?? [];
    if (leftOut.length > 0)
      report.append(
        h("p", {}, "These were left out:"),
        h(
          "ul",
          {},
          leftOut.map((text) => h("li", {}, text)),
        ),
      );
    notify("Imported.");
  };
  return card(
    "Import",
    form([h("p", {}, about), chosen.node, report], [h("button", { class: "primary" }, "Import")], upload),
  );
}

/** @type {import("../refresher.js").View} */
export const definitions = () => [heading("Definitions"), sideBySide(exporting(), importing())];
