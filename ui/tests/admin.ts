import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { pair, task } from "./operator";

task("an administrator sets up a user, who then sees only what is theirs", async (op) => {
  const { broker, page } = op;
  await op.open(["admin", "vhosts"]);
  await op.act(op.button("Add virtual host"), { Name: "team" });
  await op.link("Users").click();
  await op.act(op.button("Add user"), { Name: "clerk", Password: "first", management: true });
  await op.act(op.button("Edit", op.row("clerk")), { "New password": "second" });
  await (await op.submit(op.button("Add user"), { Name: "clerk", Password: "third" })).getByRole("alert").waitFor();
  await page.keyboard.press("Escape");

  await op.link("Permissions").click();
  await op.act(op.button("Set permission"), { User: "clerk", "Virtual host": "team", Configure: "" });
  await op.act(op.button("Set topic permission"), { User: "clerk", "Virtual host": "team", Exchange: "amq.topic" });
  await op.act(op.button("Delete", op.row("amq.topic")));
  await op.sees("No topic permissions");

  await op.link("Limits").click();
  await op.act(op.button("Set limit").first(), { "Virtual host": "team", Limit: "max-queues", Value: "7" });
  assert.deepEqual((await broker.call("GET", ["vhost-limits", "team"]))[0].value, { "max-queues": 7 });

  await op.fillQueue("secret", []);
  await op.link("Queues and Streams").click();
  await op.link("secret").waitFor();
  await op.button("Log out").click();
  await op.logIn("clerk", "second");
  await op.link("Queues and Streams").click();
  await op.sees("No queues yet");
  assert.equal(await op.link("Admin").count(), 0);
  // The broker refuses with 401, which must not be taken for the end of the session.
  await op.sees(/refused/, await op.submit(op.button("Add queue"), { Name: "mine" }));
  await page.keyboard.press("Escape");
  await op.link("Overview").click();
  await op.sees("Nothing needs your attention");
});

task("editing a policy keeps the types of the values that were not touched", async (op) => {
  const definition = { "dead-letter-exchange": "", "dead-letter-routing-key": "7", "max-length": 7 };
  await op.broker.call("PUT", ["policies", op.vhost, "cap"], {
    pattern: "^a",
    definition,
    "apply-to": "quorum_queues",
  });
  await op.open(["admin", "policies"]);
  await op.act(op.button("Edit", op.row("cap")), { Priority: "3" }, pair("setting", "overflow", "reject-publish"));
  assert.deepEqual(await op.broker.call("GET", ["policies", op.vhost, "cap"]), {
    vhost: op.vhost,
    name: "cap",
    pattern: "^a",
    priority: 3,
    "apply-to": "quorum_queues",
    definition: { ...definition, overflow: "reject-publish" },
  });
});

task("exported definitions bring a deleted queue back, and a broken file is explained", async (op) => {
  const file = (buffer: Buffer) => () =>
    op.page.getByLabel("File").setInputFiles({ name: "definitions.json", mimeType: "application/json", buffer });
  await op.fillQueue("precious", []);
  await op.open(["admin", "definitions"]);
  const [download] = await Promise.all([op.page.waitForEvent("download"), op.button("Download definitions").click()]);
  const exported = await readFile(await download.path());
  await op.amqp.deleteQueue("precious");

  await op.sees("line 2", await op.submit(op.button("Import definitions"), {}, file(Buffer.from("{\n]"))));
  await op.page.keyboard.press("Escape");
  await op.act(op.button("Import definitions"), {}, file(Buffer.concat([Buffer.from("\ufeff"), exported])));
  await op.holds("precious", 0);
});

task("the export of one virtual host is imported where it came from, or into another", async (op) => {
  await op.fillQueue("precious", []);
  const buffer = Buffer.from(JSON.stringify(await op.broker.call("GET", ["definitions", op.vhost])));
  const file = () =>
    op.page.getByLabel("File").setInputFiles({ name: "vhost.json", mimeType: "application/json", buffer });
  await op.amqp.deleteQueue("precious");
  await op.broker.call("PUT", ["vhosts", "copy"]);

  await op.open(["admin", "definitions"]);
  await op.act(op.button("Import definitions"), {}, file);
  await op.holds("precious", 0);
  await op.act(op.button("Import definitions"), { "Virtual host": "copy" }, file);
  assert.equal((await op.broker.call("GET", ["queues", "copy", "precious"])).name, "precious");
  await op.broker.call("DELETE", ["vhosts", "copy"]);
});

task("setting a permission starts from no user, and from the grant that the chosen one has", async (op) => {
  const user = await op.addUser("", false);
  const grant = () => op.broker.call("GET", ["permissions", op.vhost, user]);
  await op.broker.call("PUT", ["permissions", op.vhost, user], { configure: "", write: "^mine", read: "^mine" });
  await op.open(["admin", "permissions"]);
  await op.button("Set permission").click();
  assert.equal(await op.page.getByLabel("User").inputValue(), "");
  await op.page.keyboard.press("Escape");
  await op.act(op.button("Set permission"), { User: user, "Virtual host": op.vhost, Read: "^all" });
  assert.deepEqual(await grant(), { user, vhost: op.vhost, configure: "", write: "^mine", read: "^all" });
});

task("an edit does not undo another administrator's, nor bring back what was deleted", async (op) => {
  const { broker, page } = op;
  const policy = ["policies", op.vhost, "contested"];
  const theirs = { "max-length": 1, "dead-letter-exchange": "dead" };
  await broker.call("PUT", policy, { pattern: "^a", definition: { "max-length": 1 } });
  await op.open(["admin", "policies"]);
  const dialog = await op.submit(op.button("Edit", op.row("contested")), { Priority: "3" }, async () => {
    await broker.call("PUT", policy, { pattern: "^a", definition: theirs });
    await op.sees("dead-letter-exchange", page.locator("tbody"));
  });
  await op.sees("has been changed", dialog);
  assert.deepEqual((await broker.call("GET", policy)).definition, theirs);
  await page.keyboard.press("Escape");
  await op.button("Delete", op.row("contested")).click();
  await op.sees(op.vhost, dialog.getByRole("heading"));

  const user = await op.addUser("");
  await op.open(["admin", "users"], { name: user });
  await op.submit(op.button("Edit", op.row(user)), {}, async () => {
    await broker.call("DELETE", ["users", user]);
    await op.sees("Nothing matches");
  });
  await op.sees("has been deleted", dialog);
  await assert.rejects(broker.call("GET", ["users", user]));
});

task("a new policy needs a pattern, replaces no other, and says which queues it skips", async (op) => {
  await op.broker.call("PUT", ["operator-policies", op.vhost, "taken"], { pattern: "x", definition: { expires: 9 } });
  await op.open(["admin", "policies"]);
  const values = { Name$: "taken", "Virtual host": op.vhost };
  const dialog = await op.submit(op.button("Set operator policy"), values, pair("setting", "delivery-limit", "3"));
  assert.equal(await dialog.locator("input:invalid").getAttribute("name"), "pattern");
  await dialog.getByLabel("Pattern").fill(".*");
  await op.button("Save").click();
  await op.sees("already exists", dialog);
  await dialog.getByLabel("Name", { exact: true }).fill("retries");
  await op.button("Save").click();
  await op.sees("Skips classic queues", op.row("retries"));
});

task(
  "a virtual host follows the broker's default queue type until one is chosen",
  async (op) => {
    await op.open(["admin", "vhosts"]);
    await op.act(op.button("Add virtual host"), { Name: "team" });
    await op.act(op.button("Edit", op.row("team")), { Description: "Ours" });
    await op.broker.stop();
    await op.broker.create("", ["default_queue_type = quorum"]);
    assert.equal((await op.broker.call("GET", ["vhosts", "team"])).default_queue_type, "quorum");
  },
  { ownBroker: "" },
);

task("a limit of 64 bits is saved and shown with every digit", async (op) => {
  const huge = "9223372036854775807";
  await op.open(["admin", "limits"]);
  await op.act(op.button("Set limit").first(), { "Virtual host": op.vhost, Limit: "max-queues", Value: huge });
  await op.sees(huge, op.row(op.vhost));
  await op.act(op.button("Edit", op.row(op.vhost)), { Value: "5" });
  assert.deepEqual((await op.broker.call("GET", ["vhost-limits", op.vhost]))[0].value, { "max-queues": 5 });
});
