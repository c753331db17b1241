// A section with no declared content is left to `mountSettings`.
export const settingsContribution = {
  sections: [
    { id: "people", label: "People" },
    {
      id: "relays",
      label: "Relays",
      fields: [
        { id: "host", label: "Host", value: "relay.test" },
        { id: "port", label: "Port", control: "number", value: "25" },
        { id: "tls", label: "Use TLS", control: "boolean", value: "true" },
        {
          id: "speed",
          label: "Speed",
          control: "select",
          options: [
            { value: "s", label: "Slow" },
            { value: "f", label: "Fast" },
          ],
        },
      ],
      actions: [{ id: "add", label: "Add the relay", tone: "primary" }],
      items: [
        {
          id: "old",
          label: "Old relay",
          metadata: [{ label: "Seen", value: "last week" }],
          actions: [{ id: "drop", label: "Drop", tone: "danger", confirm: "It cannot be undone." }],
        },
      ],
    },
  ],
};

export function handleSettingsAction(action, values) {
  const body = JSON.stringify({ action, values });
  return fetch("/api/mods/panels/saved", { method: "PUT", headers: { "content-type": "application/json" }, body });
}

export function mountSettings({ modId, section, agents, primary, overflow, api, setDraft, setEntitySelector }) {
  const input = Object.assign(document.createElement("input"), { ariaLabel: "Nickname" });
  let selectedId = agents[0]?.id;
  const discard = () => ((input.value = ""), setDraft(null));
  const save = async () => {
    await api("/saved", { method: "PUT", body: JSON.stringify({ [selectedId]: input.value }) });
    setDraft(null);
  };
  const onSelect = (id) =>
    setEntitySelector({ label: "Agent", items: agents, selectedId: (selectedId = id), onSelect });
  input.oninput = () => setDraft({ dirty: true, busy: false, save, discard });
  onSelect(selectedId);
  primary.replace(input);
  overflow.replaceChildren(document.createTextNode(`${modId}/${section}`));
}
