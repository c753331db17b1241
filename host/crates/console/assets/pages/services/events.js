// Who subscribes to the application's events, and those that have yet to be taken.

import { ask, parseJson, path } from "../../lib/api.js";
import { button, toast } from "../../lib/dialogs.js";
import { field, h } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { counted } from "../../lib/format.js";
import { listing, paged, unpaged } from "../../lib/listing.js";
import { badge, moment } from "../../lib/widgets.js";
import {
  VERBATIM,
  action,
  aside,
  destructive,
  excerpt,
  markingDisabled,
  modLink,
  section,
  sections,
  vacant,
} from "./parts.js";

/** @import {Child, Delivery} from "../../types.js" */

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function eventsPage(signal) {
  /** @type {(mod: string, event?: string) => Child} */
  const actions = (mod, event) => {
    /** @type {(verb: string, done: string) => Promise<void>} */
    const settle = async (verb, done) => {
      const { count } = await ask("POST", path`mods/${mod}/deliveries/${verb}`, { json: { event } });
      await deliveries.reload();
      toast(`${done} ${counted(count, "event")} for ${mod}.`);
    };
    const [all, subject] = event ? ["", `${event} for ${mod}`] : [" all", `events for ${mod}`];
    const loss = event ? "The mod will never get it." : "The mod will never get those that wait, or have failed.";
    return [
      action(`Retry${all}`, subject, () => settle("retry", "Queued")),
      destructive(`Discard${all}`, subject, loss, () => settle("discard", "Discarded")),
    ];
  };
  const subscribers = listing(signal, {
    label: "Subscribers",
    read: unpaged("subscribers", ({ subscribers }) => subscribers),
    key: (/** @type {{mod: string, events: string[]}} */ { mod }) => mod,
    columns: [
      ["Mod", ({ mod }) => modLink(mod)],
      ["Events", ({ events }) => events.map((name) => [h("code", {}, name), " "]), "long"],
      ["Actions", ({ mod }) => actions(mod), "actions"],
    ],
    ifEmpty: () => vacant("No enabled mod subscribes", "Enable a mod that has the service `events`."),
  });
  const failed = h("input", { type: "checkbox", onchange: () => deliveries.reset() });
  const deliveries = listing(signal, {
    label: "Deliveries",
    read: markingDisabled(paged("deliveries", () => ({ failed: failed.checked }))),
    key: (/** @type {Delivery} */ { mod, id }) => [mod, id],
    columns: [
      ["Event", ({ name, id }) => [h("strong", { class: "name", title: name }, name), aside(id)]],
      ["For", ({ mod }) => modLink(mod)],
      ["Emitted", ({ time }) => moment(time)],
      ["State", state, "long"],
      ["Actions", ({ mod, id }) => actions(mod, id), "actions"],
    ],
    ifEmpty: () =>
      failed.checked
        ? vacant("No delivery has failed", "Clear Only failed to see those that are still being tried.")
        : vacant("Nothing is waiting", "An event stays here until its mod has taken it. Emit one to try a mod."),
  });
  await Promise.all([subscribers.start(), deliveries.start()]);
  const emit = button("Emit an event", () => askForEvent(deliveries.reload), { class: "primary" });
  const filter = h("label", { class: "check" }, failed, "Only failed");
  return sections(
    section("Subscribers", "Each gets the events that it names, at least once.", subscribers.node, emit),
    section("Deliveries", "Oldest first. One that has failed stays until you settle it.", deliveries.node, filter),
  );
}

/** @type {(delivery: Delivery) => Child} */
function state({ attempts, nextAttemptAt, error, isModDisabled }) {
  if (isModDisabled && nextAttemptAt)
    return [badge("Waits until its mod is enabled", "caution"), excerpt(error, "fault")];
  const mark = nextAttemptAt ? badge("Waiting", "caution") : badge("Failed", "bad");
  const tried = [counted(attempts, "attempt"), attempts > 0 && nextAttemptAt && [", next ", moment(nextAttemptAt)]];
  return [h("div", { class: "row" }, mark, h("span", { class: "muted" }, tried)), excerpt(error, "fault")];
}

/** @param {() => Promise<void>} onEmitted */
function askForEvent(onEmitted) {
  const name = h("input", { required: true, placeholder: "order.paid", ...VERBATIM });
  const payload = h("textarea", { class: "mono", rows: 5, placeholder: "null", ...VERBATIM });
  const id = h("input", VERBATIM);
  const readPayload = () => {
    try {
      return parseJson(payload.value.trim() || "null");
    } catch (error) {
      throw new Error(`the payload is not JSON: ${/** @type {Error} */ (error).message}`);
    }
  };
  const emit = async () => {
    const json = { name: name.value.trim(), payload: readPayload(), id: id.value.trim() || undefined };
    /** @type {{id: string, subscribers: string[], replayed: boolean}} */
    const emitted = await ask("POST", "emit", { json });
    if (emitted.replayed) throw new Error(`\`${emitted.id}\` has been emitted before, so nothing was done`);
    await onEmitted();
    const to = emitted.subscribers.join(", ");
    toast(to ? `Emitted ${json.name} to ${to}.` : `No enabled mod subscribes to ${json.name}, so it goes nowhere.`);
  };
  void formDialog(
    "Emit an event",
    "Emit",
    emit,
    field("Name", name),
    field("Payload", payload, "Any JSON."),
    field("Id", id, "Optional. For a week, an id that is emitted again does nothing."),
  );
}
