const globals = require("globals");

module.exports = [
  { ignores: ["build*/"] },
  require("@eslint/js").configs.recommended,
  { rules: { "max-len": ["error", 120] } },
  { ignores: ["clients/console/**"], languageOptions: { globals: { ...globals.node, Bun: "readonly" } } },
  { files: ["clients/console/*.js"], languageOptions: { globals: globals.browser } },
];
