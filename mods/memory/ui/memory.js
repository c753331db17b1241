// One memory: a line that opens to its text and its buttons.

import { actions, post } from "./actions.js";
import { badge, element } from "./dom.js";
import { KINDS, moment, percent } from "./words.js";

/** @import {Api, Confirm, Memory} from "./types.js" */

/** @param {Memory} memory */
function headline({ title, kind, stale, confidence, scope: { repository, ...others } }) {
  const scope = [
    repository ? `repository ${repository}` : "all projects",
    ...Object.entries(others).map((pair) => pair.join(" ")),
  ];
  return [
    element("span", { className: "title" }, title),
    element(
      "span",
      { className: "about settings-help" },
      badge(KINDS[kind].label, kind === "playbook" ? "info" : ""),
      stale && badge("Stale", "caution"),
      element("span", {}, `${percent(confidence)} confidence`),
      element("span", {}, scope.join(" · ")),
    ),
  ];
}

/** @param {Memory} memory */
function fields({ id, kind, error, cause, fix, verification, notes, updated }) {
  const texts = {
    Error: error,
    Cause: cause,
    [kind === "playbook" ? "Fix" : "Lesson"]: fix,
    Verification: verification,
    Notes: notes,
    Learnt: moment(updated),
    File: `${id}.md`,
  };
  return Object.entries(texts)
    .filter(([, text]) => text)
    .flatMap(([name, text]) => [
      element("dt", {}, name),
      element("dd", {}, name === "Error" ? element("pre", {}, text) : text),
    ]);
}

/**
 * @param {Memory} memory
 * @param {{api: Api, confirm: Confirm}} context
 */
export function memoryItem(memory, { api, confirm }) {
  const { id, title } = memory;
  const [summary, facts] = [element("summary", {}), element("dl", {})];
  const { status, failure, button } = actions();

  let verdict = "";
  /** @type {(helped: boolean) => Promise<string>} */
  const rate = async (helped) => {
    // Each rating counts, so a reader gives one. The buttons are not disabled, which would take the focus away.
    if (verdict) return verdict;
    draw(await post(api, "/feedback", { id, helped }));
    for (const each of ratings) each.ariaDisabled = "true";
    return (verdict = helped ? "Noted that it helped." : "Noted that it did not help.");
  };
  const ratings = [button("Helped", () => rate(true)), button("Did not help", () => rate(false))];
  const promote = button("Promote", async () => {
    const message = `${title}\n\nAgents will be offered it in every project, not only in ${memory.scope.repository}.`;
    if (!(await confirm({ title: "Promote this memory?", message, confirmLabel: "Promote" }))) return;
    draw(await post(api, "/promote", { id }));
    // The button has gone, and would take the focus with it.
    summary.focus();
    return "It now applies to all projects.";
  });

  /** @param {Memory} latest */
  function draw(latest) {
    summary.replaceChildren(...headline(latest));
    facts.replaceChildren(...fields(latest));
    promote.hidden = latest.kind === "signal" || !latest.scope.repository;
  }

  draw(memory);
  const foot = element("div", { className: "card-actions" }, ...ratings, promote, status);
  const body = element("div", { className: "setting-section" }, facts, foot, failure);
  return element("li", {}, element("details", {}, summary, body));
}
