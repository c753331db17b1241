// A fleet: its hosts, and a mod on each of them.

import { h } from "../lib/dom.js";
import { NOTHING } from "../lib/format.js";
import { badge, moment, prose, stateBadge, table } from "../lib/widgets.js";

/** @import {Child, Host, Status} from "../types.js" */

/** @type {(hosts: Host[]) => Child} */
export const hostsTable = (hosts) =>
  hosts.length > 0 &&
  table(
    "Hosts",
    ["Host", "State", ["modhost", "roomy"], ["Since", "roomy"], ["Reached at", "wide"]],
    h(
      "tbody",
      {},
      hosts.map(({ name, url, version, startedAt, lost }) =>
        h(
          "tr",
          {},
          h("th", { scope: "row" }, name),
          h("td", {}, lost ? badge("Lost", "state bad") : badge("Up", "state good")),
          h("td", { class: "roomy" }, version),
          h("td", { class: "roomy" }, moment(startedAt)),
          h("td", { class: "wide" }, url ?? NOTHING),
        ),
      ),
    ),
  );

/** @type {(mod: Status) => Child} */
export const onEachHost = ({ hosts }) =>
  hosts &&
  table(
    "On each host",
    ["Host", "State", "Version", ["Processes", "number roomy"], ["Restarts", "number roomy"]],
    h(
      "tbody",
      {},
      hosts.map(({ host, state, version, pids, restarts, error }) =>
        h(
          "tr",
          {},
          h("th", { scope: "row" }, host),
          h("td", {}, stateBadge(state), error && h("p", { class: "settings-help" }, prose(error.split("\n")[0]))),
          h("td", {}, version ?? NOTHING),
          h("td", { class: "number roomy" }, pids.join(", ") || NOTHING),
          h("td", { class: "number roomy" }, String(restarts)),
        ),
      ),
    ),
  );
