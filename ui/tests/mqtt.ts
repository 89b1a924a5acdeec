// The page of examples/mqtt, with MQTT.js, and what the console shows of MQTT.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { connectAsync } from "mqtt";
import { Broker, freePorts } from "./broker";
import { showsTexts, task } from "./operator";

function serveExample() {
  return createServer(async (request, response) => {
    const { pathname } = new URL(request.url!, "http://localhost");
    const isPage = pathname === "/rooms.html";
    const content = await readFile(isPage ? "../examples/mqtt/rooms.html" : `.${pathname}`).catch(() => "");
    response.writeHead(content ? 200 : 404, { "Content-Type": isPage ? "text/html" : "text/javascript" }).end(content);
  }).listen(0, "127.0.0.1");
}

task("a browser follows rooms over MQTT, and the console shows sessions and retained messages", async (op) => {
  const [port, webPort, ...others] = await freePorts(5);
  const broker = await new Broker().create(
    "",
    [`mqtt.listeners.tcp.1 = 127.0.0.1:${port}`, "web_mqtt.tcp.ip = 127.0.0.1", `web_mqtt.tcp.port = ${webPort}`],
    others,
  );
  const site = serveExample();
  await once(site, "listening");
  const sensor = await connectAsync(`mqtt://127.0.0.1:${port}`, {
    clientId: "attic",
    clean: false,
    reconnectPeriod: 0,
  });
  const context = op.page.context();
  async function visit(host: string, status: string) {
    const page = await context.newPage();
    await page.goto(`http://${host}:${(site.address() as AddressInfo).port}/rooms.html?port=${webPort}`);
    await op.sees(status, page);
    return page;
  }

  try {
    await sensor.subscribeAsync("orders/attic/#", { qos: 1 });
    await sensor.publishAsync("rooms/attic/temperature", "<b>31</b> °C", { qos: 2, retain: true });
    const page = await visit("127.0.0.1", "Connected");
    await sensor.publishAsync("rooms/1.04/temperature", "19 °C", { qos: 2 });
    await showsTexts(page.getByRole("listitem"), ["attic: <b>31</b> °C", "1.04: 19 °C"]);
    await visit("another-site.localhost", "Connection refused");

    const console = await context.newPage();
    await context.request.post(`${broker.url}api/login`, { data: { username: "guest", password: "guest" } });
    await console.goto(`${broker.url}#/connections`);
    await op.sees("Web MQTT 5-0", console);
    await console.getByRole("link", { name: "MQTT sessions" }).click();
    await op.sees("orders/attic/#", console);
    await console.getByRole("link", { name: "Retained messages" }).click();
    await op.sees("<b>31</b> °C", console);
    await op.button("Delete", console).click();
    await console.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
    await op.sees("No retained messages", console);
  } finally {
    await sensor.endAsync(true);
    site.close().closeAllConnections();
    await broker.close();
  }
});
