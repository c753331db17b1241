const globals = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.mjs"], languageOptions: { globals: globals.nodeBuiltin } },
  // The template's own build checks its types.
  ...require("typescript-eslint").configs.recommended.map((part) => ({ ...part, files: ["**/template-typescript/**/*.ts"] })),
  // Parts of these run in the page that they drive.
  { files: ["tests/console/*.mjs"], languageOptions: { globals: globals.browser } },
  // Text stays text: nothing in the console may parse markup.
  {
    files: ["host/crates/console/assets/**/*.js"],
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc"].map((property) => ({ property })),
      ],
    },
  },
];
