// Each service with the mods that may use it, and what mods are told of the operator.

import { ask } from "../../lib/api.js";
import { toast } from "../../lib/dialogs.js";
import { field, h } from "../../lib/dom.js";
import { listing, unpaged } from "../../lib/listing.js";
import { guardDraft, link } from "../../lib/router.js";
import { card, form, muted } from "../../lib/widgets.js";
import { BUILT_IN } from "./built-in.js";
import { VERBATIM, sections } from "./parts.js";

/** @import {Child, Service} from "../../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function overviewPage(signal) {
  const list = listing(signal, {
    label: "Services",
    read: unpaged("services", ({ services }) => services),
    key: (/** @type {Service} */ { name }) => name,
    columns: [
      ["Service", title],
      ["A mod can", allowance, "long"],
      ["Allowed for", users, "long"],
    ],
    ifEmpty: () => muted("There are no services."),
  });
  const [operator] = await Promise.all([operatorCard(signal), list.start()]);
  return sections(list.node, operator);
}

/** @type {(service: Service) => Child} */
function title({ name }) {
  const place = BUILT_IN.get(name)?.place;
  return place ? h("a", { class: "name", href: link(...place) }, name) : h("strong", { class: "name" }, name);
}

/** @type {(service: Service) => Child} */
const allowance = ({ name, methods }) =>
  methods
    ? ["Call the application's own methods:", methods.map((method) => [" ", h("code", {}, method)])]
    : BUILT_IN.get(name)?.allows;

/** @type {(service: Service) => Child} */
const users = ({ mods }) =>
  mods.length
    ? mods.map((id, at) => [at > 0 && ", ", h("a", { href: link("mods", id) }, id)])
    : h("span", { class: "muted" }, "No mod");

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
async function operatorCard(signal) {
  const inputs = { name: h("input"), timezone: h("input", { list: "time-zones", ...VERBATIM }) };
  /** @type {Record<string, string>} */
  let saved = await ask("GET", "operator", { signal });
  const show = () => Object.entries(inputs).forEach(([key, input]) => (input.value = saved[key]));
  // Only what was changed is sent, so that a default stays one.
  const changes = () =>
    Object.entries(inputs).flatMap(([key, { value }]) => (value === saved[key] ? [] : [[key, value]]));
  const save = async () => {
    saved = await ask("PUT", "operator", { json: Object.fromEntries(changes()) });
    show();
    toast("Saved your name and time zone.");
  };
  show();
  guardDraft(signal, () => changes().length > 0);
  const zones = [...new Set(["UTC", ...Intl.supportedValuesOf("timeZone")])].map((value) => h("option", { value }));
  return card(
    "Operator",
    muted("What mods are told of you. Jobs and daily budgets go by this time zone."),
    form(
      save,
      field("Name", inputs.name),
      field("Time zone", inputs.timezone, "Leave it empty for that of the host's machine."),
      h("datalist", { id: "time-zones" }, zones),
      h("div", {}, h("button", { class: "primary" }, "Save")),
    ),
  );
}
