// The panel in the tracker's slot `issue.sidebar`.

/**
 * @param {{root: HTMLElement, api: (path: string, init?: RequestInit) => Promise<any>, context: {issue: number}}} slot
 */
export async function mount({ root, api, context }) {
  const path = `/issues/${context.issue}`;
  const { title, note } = await api(path);
  const text = Object.assign(document.createElement("textarea"), { value: note });
  const label = Object.assign(document.createElement("label"), { className: "field" });
  const save = Object.assign(document.createElement("button"), { textContent: "Save note" });
  const status = Object.assign(document.createElement("p"), { role: "status" });
  save.onclick = async () => {
    await api(path, { method: "PUT", body: JSON.stringify({ note: text.value }) });
    status.textContent = "Saved.";
  };
  label.append(`Your note on ${title}`, text);
  root.append(label, status, save);
}
