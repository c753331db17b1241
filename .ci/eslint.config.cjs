const browser = { document: "readonly", URLSearchParams: "readonly" };
const node = { console: "readonly", process: "readonly", URL: "readonly" };

module.exports = [
  require("@eslint/js").configs.recommended,
  { languageOptions: { globals: browser } },
  { files: ["tests/mcp/**/*.mjs"], languageOptions: { globals: node } },
];
