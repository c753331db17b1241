// The host's messages name commands. In the console, each stands for the page that does the same.

/** @typedef {{label: string, href: string}} Destination */

/** @type {(label: string, route: string) => Destination} */
const to = (label, route) => ({ label, href: `#/${route}` });

/** @type {(id: string, tab: string, query?: Record<string, string>) => Destination} */
const tabOf = (id, tab, query) =>
  to(`the ${tab} tab of ${id}`, `mods/${id}/${tab.toLowerCase()}${query ? `?${new URLSearchParams(query)}` : ""}`);

/** @type {Record<string, string>} */
const BUTTONS = {
  enable: "Enable",
  disable: "Disable",
  restart: "Restart",
  rollback: "Roll back",
  uninstall: "Uninstall",
};
/** @type {Record<string, string>} */
const TABS = { show: "Overview", crashes: "Overview", logs: "Logs", tools: "Tools" };
/** @type {Record<string, string>} The same, for commands whose second word is a verb. */
const TABS_OF_GROUPS = {
  settings: "Settings",
  secrets: "Settings",
  policy: "Policy",
  storage: "Storage",
  jobs: "Jobs",
};
/** @type {Record<string, Destination>} */
const PAGES = {
  list: to("the Mods page", "mods"),
  install: to("Install a mod on the Mods page", "mods"),
  connect: to("Connect a server on the Mods page", "mods"),
  reload: to("Reload drop-ins on the Mods page", "mods"),
  agents: to("the Agents page", "agents"),
  grant: to("the Agents page", "agents"),
  skills: to("the Agents page", "agents"),
  approvals: to("the Approvals page", "approvals"),
  doctor: to("the Host page", "host"),
  tokens: to("the Host page", "host"),
  models: to("the Models page", "services/models"),
  deliveries: to("the Events page", "services/events"),
  points: to("the Points page", "services/points"),
};

/**
 * Splits a command as a shell would, for the quoting that the host uses.
 *
 * @type {(command: string) => string[]}
 */
export const wordsOf = (command) =>
  (command.match(/(?:'[^']*'|"[^"]*"|\\.|[^\s'"\\])+/g) ?? []).map((word) =>
    word.replace(/'([^']*)'|"([^"]*)"|\\(.)/g, "$1$2$3"),
  );

/** @type {<Value>(table: Record<string, Value>, key: string) => Value | undefined} */
const lookUp = (table, key) => (Object.hasOwn(table, key) ? table[key] : undefined);

/** @type {(command: string) => Destination | undefined} Nothing for what only a terminal can do, such as a restore. */
export function destinationOf(command) {
  const [program, group = "", ...rest] = wordsOf(command);
  if (program !== "modhost") return;
  if (group === "tools" && ["changes", "accept"].includes(rest[0])) return PAGES.approvals;
  if (group === "login" && rest[0]) return to("Sign in to the server", `mods/${encodeURIComponent(rest[0])}/settings`);
  if (group === "agents" && rest[0] === "add") return to("New agent", "agents");
  if (group === "agents" && rest[0] === "rotate")
    return to(`New token on the page of ${rest[1]}`, `agents/${encodeURIComponent(rest[1])}`);
  const [button, tab, groupTab] = [BUTTONS, TABS, TABS_OF_GROUPS].map((table) => lookUp(table, group));
  if (!button && !tab && !groupTab) return lookUp(PAGES, group);
  const [named = "", key, value] = groupTab ? rest.slice(1) : rest;
  // A command that names no mod is about the one whose page this is.
  const id = /^[a-z0-9][\w-]*$/.test(named) ? named : /^#\/mods\/([\w-]+)/.exec(location.hash)?.[1];
  if (!id) return to(`the mod's ${tab ?? groupTab ?? "Overview"} tab`, "mods");
  if (button) return to(`${button} on the page of ${id}`, `mods/${id}`);
  return group === "policy" && value ? tabOf(id, "Policy", { key, value }) : tabOf(id, tab ?? groupTab ?? "");
}
