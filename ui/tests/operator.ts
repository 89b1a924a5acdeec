// Someone at the console, with a virtual host of their own and an AMQP client in it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { after, test } from "node:test";
import { connect, type ChannelModel, type ConfirmChannel } from "amqplib";
import { chromium, type Locator, type Page } from "playwright-core";
import { Broker, eventually, TIMEOUT_MS } from "./broker";

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
const sharedBroker = await new Broker().create();
after(() => Promise.all([browser.close(), sharedBroker.close()]));

export class Operator {
  constructor(
    readonly page: Page,
    readonly broker: Broker,
    readonly vhost: string,
    readonly connection: ChannelModel,
    readonly amqp: ConfirmChannel,
    /** The other nodes, if the task has a cluster. */
    readonly peers: Broker[],
  ) {}

  async open(path: string[], query: Record<string, string> = {}) {
    await this.page.goto(`${this.broker.url}#/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(query)}`);
  }

  openQueue = (name: string, ...tab: string[]) => this.open(["queues", this.vhost, name, ...tab]);
  region = (name: string) => this.page.getByRole("region", { name, exact: true });
  row = (text: string) => this.page.getByRole("row").filter({ hasText: text });
  button = (name: string, within: Locator | Page = this.page) => within.getByRole("button", { name, exact: true });
  link = (name: string) => this.page.getByRole("link", { name, exact: true });
  sees = (text: string | RegExp, within: Locator | Page = this.page) => within.getByText(text).first().waitFor();
  queue = (name: string) => this.broker.call("GET", ["queues", this.vhost, name]);

  /** A new user with every permission in the task's virtual host, if `permitted`. */
  async addUser(tags: string, permitted = true) {
    const name = `user-${randomUUID().slice(0, 8)}`;
    await this.broker.call("PUT", ["users", name], { password: name, tags });
    const all = { configure: ".*", write: ".*", read: ".*" };
    if (permitted) await this.broker.call("PUT", ["permissions", this.vhost, name], all);
    return name;
  }

  async logIn(username: string, password: string) {
    await this.page.getByLabel("Username").fill(username);
    await this.page.getByLabel("Password").fill(password);
    await this.page.keyboard.press("Enter");
  }

  /** Presses a button, fills in its dialog by label, and submits it. A function does what filling cannot. */
  async submit(button: Locator, values: Record<string, string | true> = {}, more?: (dialog: Locator) => Promise<void>) {
    await button.click();
    const dialog = this.page.getByRole("dialog");
    for (const [label, value] of Object.entries(values)) {
      const field = dialog.getByLabel(new RegExp(`^${label}`));
      if (value === true) await field.check();
      else if (await field.evaluate((element) => element.tagName === "SELECT")) await field.selectOption(value);
      else await field.fill(value);
    }
    await more?.(dialog);
    await dialog.getByRole("button").last().click();
    return dialog;
  }

  /** The same, and it must succeed. */
  async act(...args: Parameters<Operator["submit"]>) {
    await (await this.submit(...args)).waitFor({ state: "detached" });
  }

  async fillQueue(name: string, bodies: (string | Buffer)[], args = {}, options = {}) {
    await this.amqp.assertQueue(name, { arguments: args });
    for (const body of bodies) this.amqp.sendToQueue(name, Buffer.from(body), options);
    await this.amqp.waitForConfirms();
  }

  holds = (name: string, ready: number) =>
    eventually(async () => assert.equal((await this.queue(name)).messages_ready, ready));
}

export function pair(noun: string, name: string, value: string) {
  return async (within: Locator) => {
    await within.getByRole("button", { name: `Add ${noun}` }).click();
    await within.getByLabel(`Name of ${noun}`).last().fill(name);
    await within.getByLabel(`Value of ${noun}`).last().fill(value);
  };
}

export const showsTexts = (locator: Locator, texts: string[]) =>
  eventually(async () => assert.deepEqual(await locator.allTextContents(), texts));

interface Options {
  /** What every address that the page asks for must hold, if not the broker's own. */
  within?: string;
  loggedIn?: boolean;
  /** The path prefix, perhaps empty, of a broker for this task alone. */
  ownBroker?: string;
  ownCluster?: boolean;
}

async function ownNodes({ ownBroker, ownCluster }: Options): Promise<Broker[]> {
  if (ownCluster) return Broker.cluster();
  return ownBroker === undefined ? [] : [await new Broker().create(ownBroker)];
}

/** Every task also fails on a script error, a breach of the security policy or a request to another host. */
export function task(name: string, run: (operator: Operator) => Promise<void>, options: Options = {}) {
  if (!name.includes(process.env.TEST_NAME!)) return;
  test(name, async () => {
    const own = await ownNodes(options);
    const [broker = sharedBroker, ...peers] = own;
    const vhost = `shop/${randomUUID().slice(0, 8)}`;
    await broker.call("PUT", ["vhosts", vhost], {});
    const connection = await connect(broker.amqpUrl + encodeURIComponent(vhost), {
      clientProperties: { connection_name: `client of ${vhost}` },
    });
    connection.on("error", () => {}); // some tasks close it from the broker's side

    const context = await browser.newContext({ locale: "en-GB" });
    context.setDefaultTimeout(TIMEOUT_MS);
    const page = await context.newPage();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(String(error.stack)));
    page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => request.url().includes(options.within ?? broker.url) || faults.push(request.url()));

    try {
      if (options.loggedIn ?? true)
        await context.request.post(`${broker.url}api/login`, { data: { username: "guest", password: "guest" } });
      await run(new Operator(page, broker, vhost, connection, await connection.createConfirmChannel(), peers));
      assert.deepEqual(faults, []);
    } catch (error) {
      console.error(faults, await page.locator("body").innerText());
      throw error;
    } finally {
      await context.close();
      for (const node of own) node.thaw();
      await connection.close().catch(() => {});
      if (broker === sharedBroker) await broker.call("DELETE", ["vhosts", vhost]);
      await Promise.all(own.map((node) => node.close()));
    }
  });
}
