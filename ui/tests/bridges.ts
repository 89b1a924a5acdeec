// Shovels, federation, and the status of a migration.
import assert from "node:assert/strict";
import { Broker, eventually } from "./broker";
import { pair, task, type Operator } from "./operator";

const uriOf = (op: Operator, login: string, vhost = op.vhost) =>
  op.broker.amqpUrl.replace("//", `//${login}@`) + encodeURIComponent(vhost);

task("add a shovel, see why it fails, restart it and delete it", async (op) => {
  await op.fillQueue("inbox", ["a", "b", "c"]);
  await op.open(["bridges"]);
  const add = (name: string, login: string) =>
    op.act(
      op.button("Add shovel"),
      {
        Name: name,
        "Virtual host": op.vhost,
        "Source URI": uriOf(op, login),
        "Source name": "inbox",
        "Destination URI": `amqp:///${encodeURIComponent(op.vhost)}`,
        "Destination name": "archive",
      },
      pair("setting", "src-prefetch-count", "10"),
    );
  await add("<b>locked out</b>", "guest:hunter2");
  await op.sees("ACCESS_REFUSED", op.row("<b>locked out</b>"));
  await add("mover", "guest:guest");
  await op.holds("archive", 3);
  await op.sees("Last moved", op.row("mover"));
  await op.sees("running", op.row("mover"));
  assert.doesNotMatch(await op.page.content(), /hunter2/);

  await op.act(op.button("Restart", op.row("mover")));
  await op.sees("Restarting shovel “mover”.");
  for (const name of ["mover", "locked out"]) await op.act(op.button("Delete", op.row(name)));
  await op.sees("No shovels");
});

task("federate an exchange, and let a monitoring user only watch", async (op) => {
  await op.amqp.assertExchange("events", "fanout");
  await op.open(["bridges", "federation"]);
  const upstream = { Name: "hq", "Virtual host": op.vhost, URI: uriOf(op, "guest:hunter2", "hq") };
  await op.act(op.button("Add upstream"), upstream, pair("setting", "max-hops", "2"));
  const policy = { pattern: "^events$", definition: { "federation-upstream": "hq" } };
  await op.broker.call("PUT", ["policies", op.vhost, "federate"], policy);
  await op.sees("ACCESS_REFUSED", op.region("Links"));
  await op.sees("max-hops", op.region("Upstreams"));
  assert.doesNotMatch(await op.page.content(), /hunter2/);
  await op.act(op.button("Restart"));

  const watcher = await op.addUser("monitoring");
  await op.button("Log out").click();
  await op.logIn(watcher, watcher);
  await op.link("Bridges").click();
  await op.link("Federation").click();
  await op.link("events").waitFor();
  assert.equal(await op.button("Restart").or(op.link("Migration")).or(op.region("Upstreams")).count(), 0);
});

task("watch a migration wait for a consumer, and finish it", async (op) => {
  await op.fillQueue("orders", ["1", "2", "3"]);
  await op.fillQueue("invoices", ["1", "2"]);
  await op.amqp.prefetch(1);
  await op.amqp.consume("invoices", () => {});
  const successor = await new Broker().create();
  try {
    const page = await op.page.context().newPage();
    const logIn = () =>
      page.request.post(`${successor.url}api/login`, { data: { username: "guest", password: "guest" } });
    await logIn();
    await page.goto(`${successor.url}#/bridges/migration`);
    await op.sees("No migration is under way", page);
    const from = op.broker.url.replace("//", "//guest:guest@");
    await successor.call("POST", ["migration"], { from, vhost: op.vhost });
    await logIn(); // the import has replaced the hash of guest's password, which ends its sessions
    await page.reload();
    const row = (text: string) => page.getByRole("row").filter({ hasText: text });
    await op.sees("following", row("orders"));
    await op.sees("until its consumers have left", row("invoices"));
    await op.sees(`client of ${op.vhost}`, page);

    await op.button("Finish", page).click();
    const finish = () => op.button("Finish", page.getByRole("dialog")).click();
    await finish();
    await op.sees("it still has consumers there", page.getByRole("dialog"));
    await op.amqp.close();
    await op.sees("following", row("invoices"));
    await eventually(async () => {
      if (await page.getByRole("dialog").isVisible()) await finish();
      await page.getByText("5 messages moved").waitFor({ timeout: 500 });
    });
    await op.sees("No migration is under way", page);
  } finally {
    await successor.close();
  }
});
