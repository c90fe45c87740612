// Run from the top of the repository, so that it covers `web/` too.
import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  { files: ["web/**", "tests/interop/console/**"], languageOptions: { globals: globals.browser } },
];
