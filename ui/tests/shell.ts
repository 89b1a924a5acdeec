import assert from "node:assert/strict";
import { task } from "./operator";

task(
  "under a path prefix, a lost broker is announced and its return asks for a login at the same view",
  async (op) => {
    await op.fillQueue("jobs", []);
    await op.open(["queues"]);
    await op.link("jobs").waitFor();
    await op.broker.stop();
    await op.button("Name").click();
    await op.sees("The broker is not answering");
    assert.ok(await op.link("jobs").isVisible());
    await op.broker.start();
    await op.logIn("guest", "guest");
    await op.link("jobs").waitFor();
    assert.equal(await op.page.getByRole("alert").count(), 0);
  },
  { ownBroker: "/mq" },
);

task("the theme follows the system until one is chosen", async ({ page, broker }) => {
  const isDark = () => page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)) < 128);
  await page.emulateMedia({ colorScheme: "dark" });
  await page.goto(broker.url);
  assert.equal(await isDark(), true);
  await page.getByLabel("Theme").selectOption("light");
  await page.reload();
  assert.equal(await isDark(), false);
});

task("no page is wider than a narrow window", async (op) => {
  const name = "long".repeat(60);
  await op.fillQueue(name, [name]);
  await op.page.setViewportSize({ width: 375, height: 700 });
  for (const [path, landmark] of [
    [[], "canvas"],
    [["queues"], "tbody"],
    [["queues", op.vhost, name, "messages"], "pre"],
    [["topology"], ".diagram"],
    [["admin", "permissions"], "tbody"],
  ] as const) {
    await op.open([...path], { vhost: op.vhost });
    await op.page.locator(landmark).first().waitFor();
    assert.equal(await op.page.evaluate(() => document.documentElement.scrollWidth), 375, path.join("/"));
  }
});

task("with large text on a phone, every tab, menu entry and button is within reach", async (op) => {
  const { page } = op;
  await op.broker.call("PUT", ["policies", op.vhost, "cap"], { pattern: "^jobs", definition: { "max-length": 1 } });
  await op.broker.call("PUT", ["vhost-limits", op.vhost, "max-queues"], { value: 9 });
  await op.fillQueue("jobs", []);
  await page.setViewportSize({ width: 375, height: 700 });
  const browser = await page.context().newCDPSession(page);
  await browser.send("Page.setFontSizes", { fontSizes: { standard: 24 } });
  const admin = ["users", "vhosts", "permissions", "policies", "limits"].map((tab) => ["admin", tab]);
  for (const path of [...admin, ["queues", op.vhost, "jobs"]]) {
    await op.open(path);
    await page.locator(".tabs [aria-current]").waitFor();
    await page.locator("tbody").first().waitFor();
    assert.equal(await page.evaluate(() => getComputedStyle(document.body).fontSize), "21px");
    const outside = await page
      .locator("aside a, aside button, .tabs a, td button, header button")
      .evaluateAll((all) => all.filter((e) => e.getBoundingClientRect().right > 375).map((e) => e.textContent));
    assert.deepEqual(outside, [], path.join("/"));
  }
});
