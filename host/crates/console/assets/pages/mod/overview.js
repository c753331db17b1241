// A mod's figures, why it last crashed, and its timeline.

import { ask, path } from "../../lib/api.js";
import { trafficCharts } from "../../lib/charts.js";
import { facts, fill, h, redrawing } from "../../lib/dom.js";
import { bytes, sentence, since, withoutColours } from "../../lib/format.js";
import { live, watch } from "../../lib/live.js";
import { link } from "../../lib/router.js";
import { block, card, moment, muted, problem, prose, stateBadge } from "../../lib/widgets.js";
import { onEachHost } from "../hosts.js";
import { permissions } from "../permissions.js";

/** @import {Child, Crash, Status, Timeline, Traffic, View} from "../../types.js" */

/** @type {Record<string, string>} */
const KINDS = { native: "Native", burrow: "JavaScript", mcp: "MCP server" };
/** @type {Record<string, [title: string, tone: string]>} */
const MILESTONES = {
  installed: ["Installed", "info"],
  upgraded: ["Upgraded to", "info"],
  downgraded: ["Downgraded to", "info"],
  "rolled-back": ["Rolled back to", "info"],
  crashed: ["Crashed", "bad"],
  "failed-trial": ["Did not start, and was not taken up", "bad"],
  "failed-probation": ["Failed its probation", "bad"],
  refused: ["A change failed", "bad"],
};
/** A verb's audit entry is written just after its effect is seen. */
const SETTLING_MS = 700;

/** @type {(id: string) => View} */
export const overviewTab = (id) => async (signal) => {
  const [vitals, charts] = [h("div", { class: "figures" }), h("div", { class: "figures" })];
  const [crash, about, history] = [h("div", { class: "outcome" }), h("div", { class: "stack page" }), h("div")];
  const drawVitals = redrawing(vitals, (/** @type {string[][]} */ pairs) =>
    pairs.map(([name, value]) => figure(name, value)),
  );
  const drawCharts = redrawing(charts, (/** @type {Traffic | null} */ traffic) =>
    trafficCharts(traffic).map(({ name, figure: value, chart }) => figure(`${name}, 10\u00a0min`, value, chart)),
  );
  const drawAbout = redrawing(about, (/** @type {Status} */ mod) => [
    card("Details", details(mod)),
    card("Permissions", permissions(mod)),
    mod.perAgent && card("Agents' instances", instances(mod)),
  ]);
  const [drawCrash, drawHistory] = [redrawing(crash, lastCrash), redrawing(history, timeline)];
  const [failure, fleet] = [h("div", { class: "outcome" }), h("div", { class: "outcome" })];
  const drawFleet = redrawing(fleet, onEachHost);
  let [reading, readFor, timer] = [Promise.resolve(), /** @type {Status | undefined} */ (undefined), 0];
  const readPast = async () => {
    const [{ crashes }, past] = await Promise.all([
      ask("GET", path`mods/${id}/crashes`, { signal }),
      ask("GET", path`mods/${id}/timeline`, { signal }),
    ]);
    drawCrash(crashes[0] ?? null);
    drawHistory(past);
    fill(failure);
  };
  const queueReading = () => (reading = reading.then(readPast).catch((error) => fill(failure, problem(error))));

  watch(signal, () => {
    const [mod, activity] = [live.mods.get(id), live.activity.get(id)];
    if (!mod) return;
    const memory = bytes(mod.pids.length && activity?.memoryBytes);
    drawVitals([
      ["Uptime", since(mod.startedAt)],
      ["Restarts", String(mod.restarts)],
      ["Memory", memory],
    ]);
    drawCharts(activity?.traffic ?? null);
    if (mod === readFor) return;
    drawAbout(mod);
    drawFleet(mod);
    clearTimeout(timer);
    if (readFor) timer = setTimeout(queueReading, SETTLING_MS);
    readFor = mod;
    void queueReading();
  });
  await reading;
  const columns = h("div", { class: "columns" }, about, card("Timeline", failure, history));
  return h("div", { class: "stack page" }, h("div", { class: "stack" }, vitals, charts), fleet, crash, columns);
};

/** @type {(name: string, value: string, chart?: SVGElement) => HTMLElement} */
const figure = (name, value, chart) =>
  h("div", { class: "card figure" }, h("span", { class: "settings-help" }, name), h("strong", {}, value), chart);

/** @type {(mod: Status) => Child} */
const details = ({
  id,
  version,
  kind,
  release,
  source,
  pids,
  lastStop,
  probation,
  quarantine,
  folderHost,
  dependsOn,
}) =>
  facts([
    ["Id", id],
    ["Version", version],
    ["Kind", KINDS[kind] ?? kind],
    ["Release", release && h("code", { title: release }, release.slice(0, 12))],
    ["Source", [source.location, source.revision].filter(Boolean).join("#")],
    ["Signed by", source.signedBy],
    ["Data folder", folderHost && `On the host ${folderHost}`],
    ["Probation", probation && prose(probation.message ?? "This release is still being judged.")],
    ["Closed for crashing it", quarantine.length > 0 && [quarantine.map(closure), muted("Restart opens them now.")]],
    ["Depends on", modLinks(Object.entries(dependsOn))],
    ["Needed by", modLinks(dependentsOf(id))],
    ["Processes", pids.join(", ")],
    ["Last stop", lastStop?.clean === false && prose(`Not clean: ${lastStop.problems.join("; ")}`)],
  ]);

/** @type {(closed: Status["quarantine"][number]) => Child} */
const closure = ({ call, to, until }) => h("p", {}, `${call}, to ${to}, until `, moment(until));

/** @type {(id: string) => [id: string, range: string][]} */
const dependentsOf = (id) =>
  [...live.mods.values()].flatMap((mod) => (Object.hasOwn(mod.dependsOn, id) ? [[mod.id, mod.dependsOn[id]]] : []));

/** @type {(mods: [id: string, range: string][]) => Child} */
const modLinks = (mods) =>
  mods.length > 0 && mods.map(([id, range]) => h("p", {}, h("a", { href: link("mods", id) }, id), ` ${range}`));

/** @type {(mod: Status) => Child} */
const instances = ({ agents }) =>
  agents.length
    ? facts(agents.map(({ agent, state, error }) => [agent, [stateBadge(state), error && muted(prose(error))]]))
    : muted("Each agent gets an instance of its own when it calls. None has one on this host now.");

/** @type {(crash: Crash | null) => Child} */
const lastCrash = (crash) =>
  crash &&
  card(
    crash.onTrial ? "Last failed start of a replacement" : "Last crash",
    facts([
      ["Why", prose(sentence(crash.reason))],
      ["When", moment(crash.time)],
      ["Version", crash.version],
      ["Host", crash.host],
      ["Agent", crash.agent],
      ["In flight", crash.callsInFlight.map(({ call }) => call).join(", ")],
    ]),
    crash.lastLines.length
      ? block(withoutColours(crash.lastLines.join("\n")), "The log before the crash")
      : muted("It wrote nothing to its log."),
  );

/** @type {(past: Timeline) => Child} */
function timeline({ events }) {
  const items = events.map(({ time, kind, version, detail }) => {
    const [title, tone] = MILESTONES[kind] ?? [sentence(kind), ""];
    const isRelease = tone === "info";
    const words = isRelease
      ? `${title} ${version ?? detail?.slice(0, 12)}`
      : kind === "failed-trial" && version
        ? `${version} ${title.toLowerCase()}`
        : title;
    const more = !isRelease && detail && h("p", { class: "settings-help" }, prose(sentence(detail.split("\n")[0])));
    return h("li", { class: tone }, h("span", {}, words), moment(time), more);
  });
  return items.length
    ? h("ol", { class: "timeline", tabIndex: 0, ariaLabel: "Timeline" }, items)
    : muted("Nothing is on record.");
}
