const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  js.configs.recommended,
  { rules: { curly: "error", eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: ["src/admin/console/**"], languageOptions: { globals: globals.node } },
  { files: ["src/admin/console/*.js"], languageOptions: { globals: globals.browser } },
];
