// Light or dark.

import { storage } from "./session.js";

const KEY = "modhost.theme";

/** Fires `change`, for slots to follow. */
export const themes = new EventTarget();

/** @returns {string} `light`, `dark` or `system`. */
export const theme = () => storage.getItem(KEY) ?? "system";

/** @param {string} chosen */
export function setTheme(chosen) {
  storage.setItem(KEY, chosen);
  document.documentElement.dataset.theme = chosen;
  themes.dispatchEvent(new Event("change"));
}
