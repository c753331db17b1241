// The application's extension points, with the mods that extend each.

import { h } from "../../lib/dom.js";
import { NOTHING, milliseconds, sentence } from "../../lib/format.js";
import { listing, unpaged } from "../../lib/listing.js";
import { link } from "../../lib/router.js";
import { badge, prose, stateBadge } from "../../lib/widgets.js";
import { section, vacant } from "./parts.js";

/** @import {Child, Point} from "../../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function pointsPage(signal) {
  const list = listing(signal, {
    label: "Points",
    read: unpaged("points", ({ points }) => points),
    key: (/** @type {Point} */ { name }) => name,
    columns: [
      ["Point", ({ name }) => h("strong", { class: "mono" }, name)],
      ["Mode", ({ declaration }) => (declaration ? sentence(declaration.mode) : badge("Not declared", "caution"))],
      ["Deadline", ({ declaration }) => milliseconds(declaration?.timeoutMs ?? null)],
      ["If a mod fails", ({ declaration }) => (declaration?.onFailure ? sentence(declaration.onFailure) : NOTHING)],
      ["Mods, in order", ({ mods }) => (mods.length ? mods.map(extender) : "None"), "long"],
    ],
    ifEmpty: () =>
      vacant("There are no points", "An application that embeds the host declares them, and mods extend them."),
  });
  await list.start();
  const rejections = h("a", { href: `${link("audit")}?action=point` }, "See rejections and failures");
  return section("Extension points", ["Where mods take part in the application's work. ", rejections, "."], list.node);
}

/** @type {(mod: Point["mods"][number]) => Child} */
const extender = ({ id, state, misfits }) => [
  h("div", { class: "row" }, h("a", { href: link("mods", id) }, id), stateBadge(state)),
  misfits.map((misfit) => h("p", { class: "fault" }, prose(misfit))),
];
