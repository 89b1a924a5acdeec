// The chat page of examples/stomp, with stomp.js, and its connection in the console.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { Broker, freePorts } from "./broker";
import { showsTexts, task } from "./operator";

function serveExample() {
  return createServer(async (request, response) => {
    const { pathname } = new URL(request.url!, "http://localhost");
    const isPage = pathname === "/chat.html";
    const content = await readFile(isPage ? "../examples/stomp/chat.html" : `.${pathname}`).catch(() => "");
    response.writeHead(content ? 200 : 404, { "Content-Type": isPage ? "text/html" : "text/javascript" }).end(content);
  }).listen(0, "127.0.0.1");
}

task("browsers chat over STOMP, but another site's page is not let in as guest", async (op) => {
  const [port, ...others] = await freePorts(4);
  const broker = await new Broker().create(
    "",
    ["web_stomp.tcp.ip = 127.0.0.1", `web_stomp.tcp.port = ${port}`],
    others,
  );
  const site = serveExample();
  await once(site, "listening");
  const context = op.page.context();
  async function visit(host: string, status: string) {
    const page = await context.newPage();
    await page.goto(`http://${host}:${(site.address() as AddressInfo).port}/chat.html?port=${port}`);
    await op.sees(status, page);
    return page;
  }

  try {
    const [ann, bob] = [await visit("127.0.0.1", "Connected"), await visit("127.0.0.1", "Connected")];
    await ann.getByLabel("Message").fill("grüß <dich>");
    await op.button("Send", ann).click();
    for (const page of [ann, bob]) await showsTexts(page.getByRole("listitem"), ["grüß <dich>"]);
    await visit("another-site.localhost", "non-loopback access denied");

    const console = await context.newPage();
    await context.request.post(`${broker.url}api/login`, { data: { username: "guest", password: "guest" } });
    await console.goto(`${broker.url}#/connections`);
    await op.sees("Web STOMP 1.2", console);
  } finally {
    site.close().closeAllConnections();
    await broker.close();
  }
});
