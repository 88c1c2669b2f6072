// Shows the latest message of each MQTT topic below `sensors`. STOMP is plain text, and the broker sends each frame in a
// message of its own, so this needs no library.

const port = Number(new URLSearchParams(location.search).get("port") ?? 15674);
const status = document.querySelector("[role=status]");
const rows = new Map();

function show(topic, reading) {
  if (!rows.has(topic)) rows.set(topic, document.querySelector("tbody").insertRow());
  const row = rows.get(topic);
  row.replaceChildren();
  for (const text of [topic, reading, new Date().toLocaleTimeString()]) row.insertCell().textContent = text;
}

function connect() {
  const socket = new WebSocket(`ws://127.0.0.1:${port}/ws`, "v12.stomp");
  const send = (...lines) => socket.send(`${lines.join("\n")}\n\n\0`);
  let failure = `Nothing answers on port ${port}`;
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send("CONNECT", "accept-version:1.2");
  socket.onmessage = ({ data }) => {
    // A frame whose body is not UTF-8 comes in a binary message.
    const frame = typeof data === "string" ? data : new TextDecoder().decode(data);
    const [, command, headers, body] = /^(\w+)\n(.*?)\n\n(.*)\0/s.exec(frame) ?? [];
    // In a routing key, the slashes of an MQTT topic are dots.
    if (command === "CONNECTED") send("SUBSCRIBE", "id:0", "destination:/topic/sensors.#", "receipt:0");
    if (command === "RECEIPT") status.textContent = "Listening to sensors/#";
    if (command === "MESSAGE") show(/^destination:\/topic\/(.*)$/m.exec(headers)[1].replaceAll(".", "/"), body);
    if (command === "ERROR") {
      failure = body;
      socket.close();
    }
  };
  socket.onclose = () => {
    status.textContent = `${failure}. Trying again.`;
    setTimeout(connect, 2000);
  };
}

connect();
