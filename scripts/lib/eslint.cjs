const globals = require("globals");

module.exports = [
  { ignores: ["build*/"] },
  require("@eslint/js").configs.recommended,
  { languageOptions: { globals: { ...globals.node, Bun: "readonly" } }, rules: { "max-len": ["error", 120] } },
];
