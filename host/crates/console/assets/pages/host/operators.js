// Named operators and their tokens.

import { ask, path } from "../../lib/api.js";
import { button, showOnce } from "../../lib/dialogs.js";
import { field, h, select } from "../../lib/dom.js";
import { formDialog } from "../../lib/form-dialog.js";
import { sentence } from "../../lib/format.js";
import { listing, unpaged } from "../../lib/listing.js";
import { badge, block, moment, muted } from "../../lib/widgets.js";
import { VERBATIM, destructive, section, vacant } from "../services/parts.js";

/** @import {Child, OperatorToken} from "../../types.js" */

const DAY_MS = 86_400_000;

/** @type {(signal: AbortSignal) => Promise<HTMLElement>} */
export async function operatorsSection(signal) {
  /** @type {(token: OperatorToken) => Child} */
  const remove = ({ name }) =>
    destructive("Remove", name, "Their token stops working at once, and so do their sessions.", () =>
      ask("DELETE", path`tokens/${name}`).then(list.reload),
    );
  const list = listing(signal, {
    label: "Operators",
    read: unpaged("tokens", ({ tokens }) => tokens),
    key: (/** @type {OperatorToken} */ { name }) => name,
    columns: [
      ["Name", ({ name }) => h("strong", { class: "name", title: name }, name)],
      ["Role", ({ role }) => sentence(role)],
      ["Created", ({ createdAt }) => moment(createdAt)],
      ["Expires", expiry],
      ["Actions", remove, "actions"],
    ],
    ifEmpty: () =>
      vacant("No operator has a name yet", "Give each person and program a token, and the audit trail names them."),
  });
  await list.start();
  const add = button("New operator", () => askForOperator().then(list.reload), { class: "primary" });
  return section(
    "Operators",
    "Each has a token with a role. The root's own token is always an admin's.",
    list.node,
    add,
  );
}

/** @type {(token: OperatorToken) => Child} */
const expiry = ({ expiresAt }) =>
  !expiresAt ? "Never" : Date.parse(expiresAt) < Date.now() ? badge("Expired", "bad") : moment(expiresAt);

async function askForOperator() {
  const name = h("input", { required: true, ...VERBATIM });
  const role = select([
    ["viewer", "Viewer: reads, and changes nothing"],
    ["admin", "Admin: does everything"],
    ["metrics", "Metrics: reads /metrics alone"],
  ]);
  const days = h("input", { type: "number", min: 1, max: 36_500, step: 1, value: 90 });
  let token = "";
  const create = async () => {
    const json = { name: name.value.trim(), role: role.value, ttlMs: days.value ? days.valueAsNumber * DAY_MS : null };
    ({ token } = await ask("POST", "tokens", { json }));
  };
  const fields = [
    field("Name", name),
    field("Role", role),
    field("Days", days, "Leave it empty for a token that never expires."),
  ];
  if (!(await formDialog("New operator", "Create", create, fields))) return;
  const text = block(token, "Token");
  showOnce(`The token of ${name.value.trim()}`, text, "Copy the token", muted("It is not shown again."), text);
}
