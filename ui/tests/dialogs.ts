import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { eventually } from "./broker";
import { pair, showsTexts, task } from "./operator";

const hasFocus = (page: Page, selector: string) =>
  eventually(async () => assert.ok(await page.evaluate((s) => document.activeElement!.matches(s), selector), selector));

task("a request that was sent is not offered for cancelling, and its refusal outlasts the dialog", async (op) => {
  let release = () => {};
  const held = new Promise<void>((resolve) => (release = resolve));
  await op.page.route(/api\/users\/guest$/, (route) => held.then(() => route.continue()));
  await op.open(["admin", "users"]);
  const dialog = await op.submit(op.button("Add user"), { Name: "guest", Password: "x" });
  await op.sees("cannot be taken back", dialog);
  assert.equal(await op.button("Cancel").count(), 0);
  await op.button("Close").click();
  release();
  await op.sees(/Add a user: .*already exists/, op.page.getByRole("alert"));
  await op.button("Dismiss").click();
  await showsTexts(op.page.getByRole("alert"), []);
});

task("blank names and repeated or nameless rows are refused, and reasons are in plain words", async (op) => {
  await op.open(["queues"], { vhost: op.vhost });
  const cases: [name: string, rows: string[], reason: RegExp][] = [
    [" ", [], /is blank/],
    ["jobs ", [], /“jobs␣” begins or ends with a space/],
    ["jobs", ["x-max-length=1", "x-max-length=2"], /Two rows have the name/],
    ["jobs", ["=1"], /has no name/],
    ["jobs", ["x-max-length=-1"], /: value negative \(-1\)$/],
    ["jobs", ["x-max-length=many"], /: expected integer, got text$/],
  ];
  for (const [name, rows, reason] of cases) {
    const dialog = await op.submit(op.button("Add queue"), { Name: name }, async (dialog) => {
      for (const [key, value] of rows.map((row) => row.split("="))) await pair("argument", key!, value!)(dialog);
    });
    await op.sees(reason, dialog);
    await op.page.keyboard.press("Escape");
  }
  assert.deepEqual(await op.broker.call("GET", ["queues", op.vhost]), []);

  await op.open(["exchanges", op.vhost, "amq.headers"]);
  const binding = pair("argument", "x-match", "bogus");
  await op.fillQueue("jobs", []);
  await op.sees("value 'bogus';", await op.submit(op.button("Add binding").first(), { Named: "jobs" }, binding));
});

task(
  "with the keyboard alone a user logs in, adds and deletes, and never loses the focus",
  async (op) => {
    const { page } = op;
    const { keyboard } = page;

    async function choose(name: string) {
      await page.getByText(name, { exact: true }).first().waitFor();
      for (let presses = 0; (await page.evaluate(() => document.activeElement!.textContent)) !== name; presses++) {
        assert.ok(presses < 60, `Tab does not reach ${name}`);
        await keyboard.press("Tab");
      }
      await keyboard.press("Enter");
    }

    async function fillIn(first: string, second: string) {
      await hasFocus(page, "form input");
      await keyboard.type(first);
      await keyboard.press("Tab");
      await keyboard.type(`${second}\n`);
    }

    await op.open([]);
    await fillIn("guest", "guest");
    await choose("Admin");
    await choose("Add user");
    await fillIn("typist", "secret");
    await hasFocus(page, "section header button");
    await keyboard.press("/");
    await keyboard.type("typist");
    await showsTexts(page.locator("tbody td:first-child"), ["typist"]);
    await choose("Delete");
    await hasFocus(page, "dialog button");
    await choose("Delete");
    await op.sees("Nothing matches");
    await hasFocus(page, "section[aria-label=Users]");
    await choose("Log out");
    await hasFocus(page, "input[name=username]");
  },
  { loggedIn: false },
);
