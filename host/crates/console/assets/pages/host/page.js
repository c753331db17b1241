// The host itself: the checks of its surroundings, and its operators.

import { ask } from "../../lib/api.js";
import { button } from "../../lib/dialogs.js";
import { h } from "../../lib/dom.js";
import { sentence } from "../../lib/format.js";
import { listing, unpaged } from "../../lib/listing.js";
import { badge, heading, prose } from "../../lib/widgets.js";
import { aside, section, sections } from "../services/parts.js";
import { operatorsSection } from "./operators.js";

/** @import {Check} from "../../types.js" */

/** @type {Record<string, string>} */
const TONES = { ok: "good", warning: "caution", problem: "bad" };

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function hostPage(signal) {
  const checks = listing(signal, {
    label: "Checks",
    read: unpaged("doctor", ({ checks }) => checks),
    key: (/** @type {Check} */ { name, detail }) => [name, detail],
    columns: [
      ["Check", ({ name }) => name],
      ["Verdict", ({ verdict }) => badge(verdict === "ok" ? "OK" : sentence(verdict), TONES[verdict])],
      ["Finding", ({ detail, hint }) => [h("p", {}, prose(detail)), aside(hint && prose(sentence(hint)))], "long"],
    ],
    ifEmpty: () => null,
  });
  const { role } = await ask("GET", "whoami", { signal });
  const [operators] = await Promise.all([role === "admin" && operatorsSection(signal), checks.reload()]);
  const about = "Of the host that answers, as this page was opened.";
  return h(
    "div",
    { class: "stack page" },
    heading("Host", "Who manages it, and whether its machine gives it what it needs."),
    sections(operators, section("Checks", about, checks.node, button("Check again", checks.reload))),
  );
}
