import { task } from "./operator";

task("an administrator finds out who deleted a queue", async (op) => {
  await op.fillQueue("vanished", []);
  await op.fillQueue("kept", []);
  await op.broker.call("DELETE", ["queues", op.vhost, "vanished"]);
  await op.open(["admin", "audit"]);
  await op.page.getByRole("cell", { name: "kept", exact: true }).first().waitFor();
  await op.page.getByLabel("Whole name of a queue or other object").fill("vanished");
  await op.page.getByRole("cell", { name: "kept", exact: true }).first().waitFor({ state: "detached" });
  await op.sees(/guest/, op.page.getByRole("row").filter({ hasText: "queue.deleted" }));
});
