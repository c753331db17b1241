import { poll } from "../../lib/api.js";
import { h, redrawing } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { live, refresh, watch } from "../../lib/live.js";
import { BASE } from "../../lib/session.js";
import { badge, empty, muted, table } from "../../lib/widgets.js";

/** @import {Status, View} from "../../types.js" */

/** @type {Record<string, string>} */
const ACCESS = { operator: "Operator", agent: "Agents", user: "Users", public: "Anyone" };

/** @type {(id: string) => View} */
export const routesTab = (id) => (signal) => {
  const node = h("div", { class: "stack" });
  const draw = redrawing(
    node,
    (
      /** @type {Pick<Status, "routes" | "enabled" | "siteUrl" | "clients">} */ { routes, enabled, siteUrl, clients },
    ) => {
      if (!routes.length)
        return empty("No routes", muted(enabled ? "It has registered none." : "A mod registers them when it starts."));
      const rows = routes.map(({ method, path, access, summary }) =>
        h(
          "tr",
          {},
          h("td", { class: "mono whole" }, method),
          h("td", { class: "mono" }, path),
          h("td", {}, badge(ACCESS[access] ?? access, access === "public" ? "caution" : "")),
          h("td", { class: "muted roomy" }, summary),
        ),
      );
      return [
        muted(["They are served under ", h("code", {}, `${BASE.href}api/mods/${id}`), "."]),
        siteUrl && muted(["They are also served on its own site, ", h("code", {}, siteUrl), "."]),
        clients > 0 && muted(`This host holds ${counted(clients, "open socket")} for it.`),
        table("Routes", ["Method", "Path", "Open to", ["Summary", "roomy"]], h("tbody", {}, rows)),
      ];
    },
  );
  watch(signal, () => {
    const { routes = [], sockets = [], enabled = false, siteUrl = null, clients = 0 } = live.mods.get(id) ?? {};
    draw({
      routes: [...routes, ...sockets.map((socket) => ({ ...socket, method: "WebSocket" }))],
      enabled,
      siteUrl,
      clients,
    });
  });
  // Clients come and go with no change to the mod.
  void poll(signal, () => refresh(id));
  return node;
};
