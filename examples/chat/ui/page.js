// The page of the room that `?room=` names. A cookie remembers the visitor's name.

/** @typedef {{id: number, name: string, text: string}} Line */

const RECONNECT_MS = 1000;
const room = `rooms/${encodeURIComponent(new URLSearchParams(location.search).get("room") ?? "lobby")}`;
const [join, say] = document.forms;
const list = /** @type {HTMLOListElement} */ (document.getElementById("lines"));
const status = /** @type {HTMLElement} */ (document.getElementById("status"));

/** @type {WebSocket} */
let socket;

/**
 * The history and the socket may both have a line, in either order.
 *
 * @param {Line} line
 */
function show({ id, name, text }) {
  const items = [...list.querySelectorAll("li")];
  if (items.some((item) => item.value === id)) return;
  const item = Object.assign(document.createElement("li"), { value: id, textContent: `${name}: ${text}` });
  list.insertBefore(item, items.find((later) => later.value > id) ?? null);
}

/** @param {string} name */
function connect(name) {
  join.hidden = true;
  socket = new WebSocket(`${room}?${new URLSearchParams({ name })}`);
  socket.onmessage = ({ data }) => show(JSON.parse(data));
  // The history is read once the socket is subscribed, so that no line falls between the two.
  socket.onopen = async () => {
    say.hidden = false;
    status.textContent = "Connected.";
    (await (await fetch(`${room}/history`)).json()).forEach(show);
  };
  socket.onclose = ({ reason }) => {
    say.hidden = true;
    status.textContent = `Connecting again. ${reason}`;
    setTimeout(connect, RECONNECT_MS, name);
  };
}

join.addEventListener("submit", (event) => {
  event.preventDefault();
  const name = String(new FormData(join).get("nickname"));
  document.cookie = `name=${encodeURIComponent(name)}; SameSite=Lax`;
  connect(name);
});

say.addEventListener("submit", (event) => {
  event.preventDefault();
  socket.send(JSON.stringify({ text: new FormData(say).get("text") }));
  say.reset();
});

const known = /(?:^|; )name=([^;]+)/.exec(document.cookie);
if (known) connect(decodeURIComponent(known[1]));

export {};
