const browser = { document: "readonly", URLSearchParams: "readonly" };

module.exports = [require("@eslint/js").configs.recommended, { languageOptions: { globals: browser } }];
