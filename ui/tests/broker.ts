// A real broker on free loopback ports. CONEY_BUILD names the build to test, as for tests/e2e.
import assert from "node:assert/strict";
import { spawn, type ChildProcess } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const TIMEOUT_MS = 30_000;

/** Runs `check` until it stops throwing. */
export async function eventually<T>(check: () => Promise<T>): Promise<T> {
  for (const deadline = Date.now() + TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
    try {
      return await check();
    } catch {
      continue;
    }
  }
  return check();
}

export async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

export class Broker {
  private directory = mkdtempSync(join(tmpdir(), "coney-console-"));
  private process?: ChildProcess;
  url = "";
  amqpUrl = "";

  constructor(readonly name = "coney@localhost") {}

  /** Nodes a@localhost, b@localhost and c@localhost, each in a zone of its own. */
  static async cluster(): Promise<Broker[]> {
    const nodes = ["a", "b", "c"].map((letter) => new Broker(`${letter}@localhost`));
    const ports = await freePorts(4 * nodes.length);
    const secret = randomUUID();
    const settings = [
      "cluster.secret_file = secret",
      "distribution.listener.interface = 127.0.0.1",
      ...nodes.map(({ name }, i) => `cluster_formation.classic_config.nodes.${i + 1} = ${name}:${ports.pop()}`),
    ];
    for (const { directory } of nodes) writeFileSync(join(directory, "secret"), secret, { mode: 0o600 });
    return Promise.all(
      nodes.map((node) => node.create("", [...settings, `node_tags.zone = zone-${node.name[0]}`], ports.splice(0, 3))),
    );
  }

  async create(pathPrefix = "", more: string[] = [], ports?: number[]): Promise<this> {
    const [amqp, http, metrics] = ports ?? (await freePorts(3));
    this.url = `http://127.0.0.1:${http}${pathPrefix}/`;
    this.amqpUrl = `amqp://127.0.0.1:${amqp}/`;
    const settings = [
      `listeners.tcp.1 = 127.0.0.1:${amqp}`,
      "management.tcp.ip = 127.0.0.1",
      `management.tcp.port = ${http}`,
      pathPrefix && `management.path_prefix = ${pathPrefix}`,
      "prometheus.tcp.ip = 127.0.0.1",
      `prometheus.tcp.port = ${metrics}`,
      "log.console.level = error",
      ...more,
    ];
    writeFileSync(join(this.directory, "conf"), settings.join("\n"));
    return this.start();
  }

  async start(): Promise<this> {
    const program = resolve("..", process.env.CONEY_BUILD ?? "build", "coney");
    this.process = spawn(program, ["--config", "conf", "--data-dir", "data", "--node", this.name], {
      cwd: this.directory,
      stdio: "inherit",
    });
    await eventually(() => this.call("GET", ["health", "checks", "ready-to-serve-clients"]));
    return this;
  }

  async stop(): Promise<void> {
    assert.ok(this.process?.kill(), "the broker had already died");
    assert.deepEqual(await once(this.process!, "exit"), [0, null]);
  }

  freeze = () => this.process!.kill("SIGSTOP");
  thaw = () => this.process!.kill("SIGCONT");

  async close(): Promise<void> {
    this.thaw();
    await this.stop();
    rmSync(this.directory, { recursive: true });
  }

  /** A request to the HTTP API as guest, which must succeed. */
  async call(method: string, path: string[], body?: unknown): Promise<any> {
    const response = await fetch(`${this.url}api/${path.map(encodeURIComponent).join("/")}`, {
      method,
      headers: { Authorization: `Basic ${btoa("guest:guest")}` },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, `${response.status} ${text}`);
    return JSON.parse(text || "null");
  }
}
