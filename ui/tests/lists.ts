import assert from "node:assert/strict";
import { connect } from "amqplib";
import { eventually } from "./broker";
import { showsTexts, task } from "./operator";

task("lists are filtered and sorted by what their rows show", async (op) => {
  const { page, vhost, broker } = op;
  const names = page.locator("tbody td:first-child a");
  const other = await connect(broker.amqpUrl + encodeURIComponent(vhost), {
    clientProperties: { connection_name: "accounts" },
  });
  await op.open(["connections"], { vhost });
  await showsTexts(names, ["accounts", `client of ${vhost}`]);
  await page.getByRole("searchbox").fill("accou");
  await showsTexts(names, ["accounts"]);
  await other.close();

  for (const name of ["a", "a ", "a  b", "a b", " "]) await op.fillQueue(name, []);
  await op.amqp.consume("a", () => {});
  for (let i = 0; i < 9; i++) await op.connection.createChannel();
  await op.link("Channels").click();
  await op.sees(/\(10\)$/, names.last());
  await op.button("Consumers").click();
  await op.sees(/\(1\)$/, names.first());

  await broker.call("POST", ["queues", vhost, "a b", "pause"]);
  await op.link("Queues and Streams").click();
  await showsTexts(names, ["␣", "a", "a␣", "a␣␣b", "a b"]);
  await page.getByRole("searchbox").fill("paused");
  await showsTexts(names, ["a b"]);

  const user = await op.addUser("");
  await op.open(["admin", "permissions"]);
  await page.getByLabel("Filter permissions").fill(user);
  await showsTexts(op.region("Permissions").locator("td:first-child"), [user]);
});

task("the way back keeps the filter, the scroll position and the virtual host, until that is deleted", async (op) => {
  const { page, broker } = op;
  const vhost = `${op.vhost}-brief`;
  const queues = Array.from({ length: 60 }, (_, i) => ({ name: `${i < 45 ? "in" : "out"}-${i}`, durable: true }));
  await broker.call("PUT", ["vhosts", vhost], {});
  await broker.call("POST", ["definitions", vhost], { queues });
  await op.open(["queues"], { vhost, name: "in-" });
  for (const back of [() => page.goBack(), () => page.locator(".crumb").click()]) {
    await op.link("in-9").scrollIntoViewIfNeeded();
    const position = await page.evaluate(() => scrollY);
    assert.ok(position > 500);
    await op.link("in-9").click();
    await page.getByRole("heading", { name: "in-9" }).waitFor();
    await back();
    await eventually(async () => assert.equal(await page.evaluate(() => scrollY), position));
    assert.equal(await page.getByRole("searchbox").inputValue(), "in-");
  }
  await op.link("in-9").click();
  await op.link("Exchanges").click();
  await op.link("amq.topic").waitFor();
  assert.equal(await page.getByLabel("Virtual host").inputValue(), vhost);

  await broker.call("DELETE", ["vhosts", vhost]);
  for (const section of ["queues", "exchanges", "topology", "connections", "channels"]) {
    await op.open([section], { vhost });
    await eventually(async () => assert.doesNotMatch(page.url(), /brief/, section));
    await op.sees("has been deleted");
    await showsTexts(page.getByRole("alert"), []);
  }
});

task("a finding opens its channel, whose page shows a global prefetch", async (op) => {
  await op.fillQueue("jobs", ["a", "b", "c"]);
  await op.amqp.prefetch(2, true);
  await op.amqp.consume("jobs", () => {});
  await op.page.route(/api\/doctor$/, (route) => route.continue({ url: `${route.request().url()}?unacked_seconds=0` }));
  await op.open([]);
  await op.link("Open channel").click();
  await op.sees("2 of 2 for the channel", op.region("Consumers"));
  await op.sees("2 global", op.page.getByRole("group", { name: "Prefetch" }));
});

task(
  "a user is told that something is closed to them, not that it is absent",
  async (op) => {
    const [monitor, tenant] = [await op.addUser("monitoring", false), await op.addUser("management")];
    await op.fillQueue("jobs", []);
    await op.openQueue("jobs");
    await op.logIn(monitor, monitor);
    await op.sees("has no permissions in vhost");
    await op.link("Queues and Streams").first().click();
    await op.sees("No queues that you may see");
    await op.button("Log out").click();
    await op.logIn(tenant, tenant);
    await op.link("Connections").click();
    await op.sees("You have no connections");
  },
  { loggedIn: false },
);
