import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  {
    files: ["ui/**"],
    rules: {
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Use dom.js." }))],
    },
  },
];
