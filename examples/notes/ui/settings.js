// A declarative settings page: the console draws it. `maxLength` needs none, since the manifest has its schema.

/** @import {Api} from "./parts.js" */

/** @type {Api} */
let api;

/** @param {{api: Api}} context */
export async function createSettingsContribution(context) {
  ({ api } = context);
  const { shared } = await api("/sharing");
  const stop = { id: "stop", label: "Stop sharing", tone: "danger", confirm: "The key stops working at once." };
  return {
    sections: [
      {
        id: "sharing",
        label: "Sharing",
        description: shared ? "Whoever has the key can read the notes." : "The notes are private.",
        fields: [{ id: "key", label: "Share key", control: "password", description: "At least 12 characters." }],
        actions: [
          { id: "share", label: shared ? "Change the key" : "Share", tone: "primary" },
          ...(shared ? [stop] : []),
        ],
      },
    ],
  };
}

/**
 * @param {string} action
 * @param {{key: string}} values
 */
export async function handleSettingsAction(action, { key }) {
  if (action === "stop") return api("/sharing", { method: "DELETE" });
  if (key.length < 12) throw new Error("The key is too short.");
  return api("/sharing", { method: "PUT", body: JSON.stringify({ key }) });
}
