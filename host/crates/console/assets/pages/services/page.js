// The services' section: its heading and its tabs.

import { h } from "../../lib/dom.js";
import { link } from "../../lib/router.js";
import { heading } from "../../lib/widgets.js";
import { connectionsSection } from "./connections.js";
import { conversationPage, conversationsPage } from "./conversations.js";
import { eventsPage } from "./events.js";
import { hooksPage } from "./hooks.js";
import { jobsSection } from "./jobs.js";
import { overviewPage } from "./overview.js";
import { sections } from "./parts.js";
import { pointsPage } from "./points.js";
import { promptsSection } from "./prompts.js";
import { runsPage } from "./runs.js";
import { budgetsSection, usageSection } from "./usage.js";

/** @import {View} from "../../types.js" */

/** @type {(...views: View[]) => View} */
const together =
  (...views) =>
  async (signal) =>
    sections(await Promise.all(views.map((view) => view(signal))));

/** @type {{name: string, title: string, view: (below: string[]) => View}[]} */
const TABS = [
  { name: "overview", title: "Overview", view: () => overviewPage },
  {
    name: "jobs",
    title: "Jobs",
    view: ([mod, job]) => (job ? runsPage(mod, job) : together(jobsSection(), promptsSection)),
  },
  { name: "models", title: "Models", view: () => together(connectionsSection, budgetsSection, usageSection) },
  { name: "events", title: "Events", view: () => eventsPage },
  { name: "points", title: "Points", view: () => pointsPage },
  { name: "hooks", title: "Hooks", view: () => hooksPage },
  {
    name: "conversations",
    title: "Conversations",
    view: ([agent, session]) => (session ? conversationPage(agent, session) : conversationsPage),
  },
];

/** @type {(below: string[]) => View} */
export function servicesPage([tab, ...below]) {
  const current = TABS.find(({ name }) => name === tab) ?? TABS[0];
  const tabs = TABS.map(({ name, title }) =>
    h("a", { href: link("services", name), ariaCurrent: name === current.name ? "page" : null }, title),
  );
  return async (signal) =>
    h(
      "div",
      { class: "stack page" },
      heading("Services", "What the host does for mods. A mod may use only those that its permissions name."),
      h("nav", { class: "tabs", ariaLabel: "The services' pages" }, tabs),
      await current.view(below)(signal),
    );
}
