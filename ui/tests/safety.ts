import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { task } from "./operator";

const MARKUP = `<img src=x id=injected>"'&amp; /%2F?#`;

task("markup in names, keys, headers and bodies is shown as text", async (op) => {
  const { amqp, page, vhost } = op;
  await amqp.assertExchange(MARKUP, "direct");
  const headers = { [MARKUP]: MARKUP, "x-death": [null, 7, { queue: {} }] };
  await op.fillQueue(MARKUP, [MARKUP], { [MARKUP]: MARKUP }, { headers });
  await amqp.bindQueue(MARKUP, MARKUP, MARKUP);

  const showsAsText = async (within: string) => {
    await page.locator(within).filter({ hasText: MARKUP }).first().waitFor({ state: "attached" });
    assert.equal(await page.locator("#injected").count(), 0);
  };
  await op.open([]);
  await showsAsText(".findings");
  await op.open(["topology"], { vhost, exchange: MARKUP, key: MARKUP });
  await showsAsText(".box.queue.lit");
  await op.open(["queues"], { vhost });
  await op.link(MARKUP).click();
  await showsAsText("h1");
  await op.link("Messages").click();
  await showsAsText("pre");
  await showsAsText(".facts dt");
  await op.sees('[ null, 7, { "queue": {} } ]');
  await op.link("Bindings").click();
  await op.link(MARKUP).click();
  await showsAsText("td code");
});

task("the page comes with a strict policy, and a cached copy is confirmed", async ({ broker }) => {
  const { headers } = await fetch(broker.url);
  assert.match(headers.get("Content-Security-Policy")!, /^default-src 'none'; script-src 'self';/);
  assert.doesNotMatch(headers.get("Content-Security-Policy")!, /unsafe|\*/);
  const cached = { headers: { "If-None-Match": headers.get("ETag")! } };
  const answers = await Promise.all(["", "console.js", "absent.js"].map((name) => fetch(broker.url + name, cached)));
  assert.deepEqual(
    answers.map(({ status }) => status),
    [304, 200, 404],
  );
});

task("a name that a browser would resolve as a path is refused, not sent elsewhere", async (op) => {
  await op.fillQueue("..", []);
  await op.openQueue("..");
  await op.sees("A browser cannot address");
});

task(
  "logging in leaves no password, and no session, where a script could read it",
  async (op) => {
    const { page } = op;
    await op.broker.call("PUT", ["users", "night-shift"], { password: "open sesame", tags: "monitoring" });
    await op.open(["exchanges"]);
    await op.logIn("night-shift", "wrong");
    await page.getByRole("alert").waitFor();
    await op.logIn("night-shift", "open sesame");
    await page.getByRole("heading", { name: "Exchanges" }).waitFor();
    assert.deepEqual(await page.evaluate(() => [localStorage.length, sessionStorage.length, document.cookie]), [
      0,
      0,
      "",
    ]);
    assert.doesNotMatch(JSON.stringify(await page.context().storageState({ indexedDB: true })), /sesame/);

    await op.button("Log out").click();
    await page.getByLabel("Password").waitFor();
    await page.reload();
    await page.getByLabel("Password").waitFor();
  },
  { loggedIn: false },
);

task("a page of another origin can neither act for a logged-in user nor frame the console", async (op) => {
  await op.fillQueue("jobs", ["a"]);
  const queueUrl = `${op.broker.url}api/queues/${encodeURIComponent(op.vhost)}/jobs`;
  // Another port of the same host is the hardest case, as the browser does send the cookie from there.
  const site = createServer((_request, response) =>
    response
      .setHeader("Content-Type", "text/html")
      .end(`<form method=post action="${queueUrl}/pause"><button>Go</button></form><iframe src="${op.broker.url}">`),
  ).listen(0, "127.0.0.1");
  await once(site.unref(), "listening");

  const other = await op.page.context().newPage();
  await other.goto(`http://127.0.0.1:${(site.address() as AddressInfo).port}/`);
  assert.notEqual(await other.frames()[1]!.title(), "Coney");
  const outcomes = await other.evaluate(async (url) => {
    const asConsole = { credentials: "include", headers: { "X-Requested-With": "coney" } } as const;
    const attempts = [fetch(`${url}/contents`, { method: "DELETE", ...asConsole }), fetch(url, asConsole)];
    await fetch(`${url}/pause`, { method: "POST", mode: "no-cors", ...asConsole }).catch(() => {});
    return (await Promise.allSettled(attempts)).map(({ status }) => status);
  }, queueUrl);
  assert.deepEqual(outcomes, ["rejected", "rejected"]);
  const [refusal] = await Promise.all([
    other.waitForResponse((response) => response.request().isNavigationRequest()),
    other.getByRole("button").click(),
  ]);
  assert.equal(refusal.status(), 403);
  site.close();

  const { paused, messages_ready } = await op.queue("jobs");
  assert.deepEqual([paused, messages_ready], [false, 1]);
});
