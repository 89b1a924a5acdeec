// Clients of the stream protocol, from examples/stream-protocol, on a stream's page and on a connection's.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { Broker, freePorts, TIMEOUT_MS } from "./broker";
import { showsTexts, task } from "./operator";

task("a stream's page shows the stream protocol's consumers and stored offsets", async (op) => {
  const [port, ...others] = await freePorts(4);
  const broker = await new Broker().create("", [`stream.listeners.tcp.1 = 127.0.0.1:${port}`], others);
  const run = (command: string) =>
    promisify(execFile)("node", ["offsets.js", command], {
      timeout: 2 * TIMEOUT_MS,
      cwd: "../examples/stream-protocol",
      env: { ...process.env, STREAM_PORT: String(port) },
    });
  const page = await op.page.context().newPage();
  const cells = (region: string) => page.getByRole("region", { name: region, exact: true }).locator("td");
  try {
    await run("send");
    await run("receive");
    const waiting = run("receive");
    await page.request.post(`${broker.url}api/login`, { data: { username: "guest", password: "guest" } });
    await page.goto(`${broker.url}#/queues/%2F/offset-tracking/clients`);
    await showsTexts(cells("Stored offsets"), ["tutorial", "99", "0"]);
    await cells("Stream consumers").getByRole("link").click();
    await showsTexts(cells("Stream consumers").getByRole("link"), ["offset-tracking"]);
    await run("send");
    await waiting;
  } finally {
    await page.close();
    await broker.close();
  }
});
