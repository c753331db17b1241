// Runs between an application's page and a mod's frame, which this document's policy keeps from leaving.

addEventListener("message", ({ source, data, ports: [port] }) => {
  if (source !== parent) return;
  // A frame whose colour scheme differs from its parent's is not transparent.
  document.documentElement.style.colorScheme = data.theme;
  if (!port) return;
  const frame = document.createElement("iframe");
  frame.title = data.title;
  frame.allow = "clipboard-write *";
  frame.src = location.href.replace(/\/holders(\/[^/]+\/[^/]+)$/, "/frames$1");
  // Whatever the frame goes on to is not the mod's page, and gets no port.
  const begin = () => {
    frame.contentWindow?.postMessage(data, "*", [port]);
    frame.addEventListener("load", () => frame.remove());
  };
  frame.addEventListener("load", begin, { once: true });
  document.body.append(frame);
});
