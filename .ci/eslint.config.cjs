const readonly = (...names) => Object.fromEntries(names.map((name) => [name, "readonly"]));
const browser = readonly("document", "URLSearchParams");
const node = readonly("AbortController", "Buffer", "console", "process", "setInterval", "URL", "URLSearchParams");

module.exports = [
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["**/*.js"], languageOptions: { globals: browser } },
  { files: ["**/*.mjs"], languageOptions: { globals: node } },
];
