import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { eventually } from "./broker";
import { task } from "./operator";

async function showsNothingOf(secret: string, page: Page) {
  await page.getByLabel("Password").waitFor();
  const shown = [page.url(), await page.title(), await page.locator("body").textContent()];
  assert.doesNotMatch(shown.join(), new RegExp(secret));
}

task(
  "a tab does not take on the rights of another tab's user",
  async (op) => {
    const { page, broker } = op;
    const clerk = await op.addUser("management");
    await op.fillQueue("payroll", ["a"]);
    await op.openQueue("payroll");
    await op.logIn(clerk, clerk);
    await op.button("Purge").click();
    // The check of the session is kept waiting, as it would be in the moment after the other login.
    await page.route(/whoami/, () => {}, { times: 1 });
    await page.waitForRequest(/whoami/);
    await page.request.post(`${broker.url}api/login`, { data: { username: "guest", password: "guest" } });
    await page.evaluate(() => document.querySelector<HTMLFormElement>("dialog form")?.requestSubmit());
    await op.sees("Another tab has logged in");
    await showsNothingOf("payroll", page);
    assert.equal((await op.queue("payroll")).messages_ready, 1);
  },
  { loggedIn: false },
);

task(
  "a page that reads nothing still says when its session ends, and only its user returns to it",
  async (op) => {
    const admin = await op.addUser("administrator");
    await op.open(["admin", "definitions"]);
    await op.logIn(admin, admin);
    await op.button("Download definitions").waitFor();
    await op.broker.call("PUT", ["users", admin], { password: "new" });
    await op.sees("Your session has ended");
    await showsNothingOf("definitions|Admin", op.page);
    await op.logIn(admin, "new");
    await op.button("Download definitions").waitFor();
  },
  { loggedIn: false },
);

task(
  "a frozen broker is announced, and a logout then hides everything in every tab and takes effect later",
  async (op) => {
    const { page, broker } = op;
    await op.open(["queues"], { vhost: op.vhost });
    await op.sees(`on node ${broker.name}`);
    await op.act(op.button("Add queue"), { Name: "payroll" });
    const other = await page.context().newPage();
    await other.goto(page.url());
    await other.getByRole("heading", { name: "payroll" }).waitFor();

    broker.freeze();
    await op.sees("The broker is not answering"); // sooner than a request times out
    await op.button("Log out").click();
    await op.sees("not yet confirmed the logout");
    await showsNothingOf("payroll", page);
    await showsNothingOf("payroll", other);

    broker.thaw();
    await eventually(async () => assert.deepEqual(await page.context().cookies(), []));
    await page.reload();
    await showsNothingOf("payroll", page);
  },
  { ownBroker: "" },
);
