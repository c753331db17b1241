/**
 * The mod's control panel.
 *
 * @param {object} context
 * @param {HTMLElement} context.root Where the panel goes.
 * @param {(path: string, init?: RequestInit) => Promise<{message: string}>} context.api Calls the mod's routes.
 * @returns {() => void} Takes the panel down.
 */
export function mountControl({ root, api }) {
  const name = Object.assign(document.createElement("input"), { placeholder: "Name", ariaLabel: "Name" });
  const button = Object.assign(document.createElement("button"), { className: "primary", textContent: "Greet" });
  const answer = Object.assign(document.createElement("p"), { role: "status" });

  button.addEventListener("click", async () => {
    try {
      const query = new URLSearchParams(name.value ? { name: name.value } : {});
      answer.textContent = (await api(`/hello?${query}`)).message;
    } catch (error) {
      answer.textContent = String(error);
    }
  });

  root.append(name, button, answer);
  return () => root.replaceChildren();
}
