// Exchanges, bindings, the topology's picture and unroutable messages.
import assert from "node:assert/strict";
import { showsTexts, task, type Operator } from "./operator";

const binding = (source: string, destination: string, routing_key = "", args = {}) => ({
  source,
  destination,
  destination_type: "queue",
  routing_key,
  arguments: args,
});
const named = (names: string[], more = {}) => names.map((name) => ({ name, ...more }));
const define = (op: Operator, definitions: object) => op.broker.call("POST", ["definitions", op.vhost], definitions);

task("Unbind shows the arguments, and it and Delete warn of an auto-delete exchange", async (op) => {
  const { amqp, page } = op;
  await amqp.assertExchange("docs", "headers", { autoDelete: true });
  await op.fillQueue("files", []);
  for (const format of ["pdf", "png"]) await amqp.bindQueue("files", "docs", "", { format });
  await op.openQueue("files", "bindings");
  const warning = "Exchange “docs” will be deleted too";
  await op.button("Delete").click();
  await op.sees(warning);
  await page.keyboard.press("Escape");

  await op.act(op.button("Unbind", op.row("pdf")), {}, async (dialog) => {
    await op.sees("format pdf", dialog);
    await dialog.getByText("Checking").waitFor({ state: "detached" });
    assert.equal(await dialog.getByText(warning).count(), 0);
  });
  await op.act(op.button("Unbind", op.row("png")), {}, (dialog) => op.sees(warning, dialog));
  await assert.rejects(op.broker.call("GET", ["exchanges", op.vhost, "docs"]), /404/);
});

task("an exchange shows what feeds it without a binding, and so does its Delete dialog", async (op) => {
  await op.amqp.assertExchange("fallen", "fanout");
  await op.amqp.assertExchange("orders", "direct", { alternateExchange: "fallen" });
  await op.fillQueue("billing", [], { "x-dead-letter-exchange": "fallen" });
  await op.open(["exchanges", op.vhost, "fallen"]);
  await showsTexts(op.region("Also fed by").locator("td"), [
    "billing",
    "its dead letters",
    "orders",
    "what it cannot route",
  ]);
  await op.button("Delete").click();
  await op.sees("These queues dead-letter to it: “billing”");
  await op.sees("It is the alternate of these exchanges: “orders”");
});

task("4,500 bindings are filtered and sorted, and keys of dots are removed", async (op) => {
  const keys = Array.from({ length: 4498 }, (_, i) => `key.${String(i).padStart(4, "0")}`);
  const bindings = [
    ...keys.map((key) => binding("amq.topic", "many", key)),
    ...[".", ".."].map((key) => binding("amq.topic", "dots", key)),
  ];
  await define(op, { queues: named(["many", "dots"]), bindings });
  await op.open(["exchanges", op.vhost, "amq.topic"]);
  const list = op.region("Bindings from this exchange");
  await op.sees("1–50 of 4,500", list);
  await list.getByRole("searchbox").fill("key.432");
  await showsTexts(list.locator("td code"), keys.slice(4320, 4330));
  await list.getByRole("button", { name: "Routing key" }).dblclick({ delay: 50 });
  await showsTexts(list.locator("td code"), keys.slice(4320, 4330).reverse());

  await list.getByRole("searchbox").fill("dots");
  for (const left of [[".", ".."], [".."]]) {
    await showsTexts(list.locator("td code"), left.toReversed());
    await op.act(op.button("Unbind", list).last());
  }
  await op.sees("Nothing matches", list);
});

task("no label of the topology is drawn over another or over a box", async (op) => {
  const sources = ["orders", "refunds", "payments"];
  const queues = ["billing", "audit", "shipping"];
  await define(op, {
    exchanges: [...named(sources, { type: "topic" }), { name: "docs", type: "headers" }],
    queues: named(queues, { arguments: { "x-dead-letter-exchange": "orders", "x-dead-letter-routing-key": "again" } }),
    bindings: [
      ...sources.flatMap((source) => queues.map((queue) => binding(source, queue, `${source}.${queue}`))),
      binding("docs", "audit", "ignored", { "x-match": "any", format: "pdf", pages: 1 }),
      { ...binding("orders", "orders", "loop"), destination_type: "exchange" },
    ],
  });
  await op.open(["topology"], { vhost: op.vhost });
  await op.sees(/^format=pdf or pages=1$/, op.page.locator(".line"));
  const shapes = await op.page
    .locator(".line text, .box rect")
    .evaluateAll((all) => all.map((shape) => shape.getBoundingClientRect().toJSON() as DOMRect));
  assert.equal(shapes.length, 14 + 7);
  for (const [i, a] of shapes.entries())
    for (const b of shapes.slice(0, i))
      assert.ok(
        a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top,
        JSON.stringify([a, b]),
      );
});

task("in a large topology a filter draws every match, and a route is drawn in view", async (op) => {
  const queues = Array.from({ length: 200 }, (_, i) => `tenant-${i}`);
  await define(op, {
    exchanges: named(["orders"], { type: "direct" }),
    queues: named([...queues, "old orders"]),
    bindings: queues.map((queue) => binding("orders", queue, queue)),
  });
  await op.open(["topology"], { vhost: op.vhost, name: "orders" });
  await op.link("queue old orders").waitFor();
  await op.open(["topology"], { vhost: op.vhost, exchange: "orders", key: "tenant-117" });
  const { y, height } = (await op.link("queue tenant-117, on the route").boundingBox())!;
  assert.ok(y + height < op.page.viewportSize()!.height);
});

task("unroutable messages are a finding, and are explained with their headers", async (op) => {
  await op.fillQueue("files", []);
  await op.amqp.publish("amq.headers", "scan", Buffer.from(""), { headers: { format: "pdf", id: "7" } });
  await op.amqp.waitForConfirms();
  await op.amqp.bindQueue("files", "amq.headers", "", { format: "pdf", id: "7" });
  await op.open([]);
  await op.sees(/amq.headers.* to no queue/, op.region("Findings"));
  await op.row("scan").getByRole("link", { name: "Explain" }).click();
  await op.sees("Reaches 1 queue");
  await op.button("Explain").click();
  await op.link("queue files, on the route").waitFor();
});
