// The bar with the sections, the theme and the user.

import { address } from "../address.js";
import { h } from "../dom.js";
import { session } from "../session.js";
import { logOut } from "../sign-on.js";
import { switchTheme } from "../theme.js";
import { button } from "./layout.js";

/** @import { Section } from "../sections.js" */

export const brand = () => h("div", { class: "brand" }, h("img", { src: "ui/icon.svg", alt: "" }), "springhare");

/**
 * @param {Section[]} sections
 * @param {Section | undefined} current
 */
export function menu(sections, current) {
  const links = sections.map((section) =>
    h(
      "a",
      { href: address(section.path), "aria-current": section === current && "page" },
      section.title,
      h("kbd", { "aria-hidden": "true" }, `g ${section.key}`),
    ),
  );
  return h(
    "aside",
    {},
    brand(),
    h("nav", {}, links),
    h(
      "footer",
      {},
      h("span", { class: "quiet" }, session()?.name),
      button("Theme", switchTheme),
      button("Log out", logOut),
    ),
  );
}
