import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { Broker, eventually } from "./broker";
import { task } from "./operator";

/** An OpenID provider at which "ann" has signed in already. It insists on PKCE. */
class Provider {
  keys = generateKeyPairSync("rsa", { modulusLength: 2048 });
  server = createServer((request, response) => void this.serve(request, response));
  url = "";
  scope = "mq.tag:monitoring";
  lifetime = 3600;
  grants: string[] = [];
  logouts: URLSearchParams[] = [];
  private authorizations = new Map<string, URLSearchParams>();

  private token(): string {
    const claims = { sub: "ann", aud: "mq", scope: this.scope, exp: Date.now() / 1000 + this.lifetime };
    const parts = [{ alg: "RS256", kid: "main" }, claims].map((part) => Buffer.from(JSON.stringify(part)));
    const signed = parts.map((part) => part.toString("base64url")).join(".");
    return `${signed}.${sign("sha256", Buffer.from(signed), this.keys.privateKey).toString("base64url")}`;
  }

  private allows(form: URLSearchParams): boolean {
    if (form.get("grant_type") === "refresh_token") return form.get("refresh_token") === "again";
    const asked = this.authorizations.get(form.get("code")!);
    const challenge = createHash("sha256").update(form.get("code_verifier")!).digest("base64url");
    return asked?.get("code_challenge") === challenge && asked.get("redirect_uri") === form.get("redirect_uri");
  }

  private async serve(request: IncomingMessage, response: ServerResponse) {
    const { pathname, searchParams: query } = new URL(request.url!, this.url);
    const redirect = (to: string) => response.writeHead(302, { Location: to }).end();
    if (pathname === "/authorize") {
      const code = randomUUID();
      this.authorizations.set(code, query);
      return redirect(`${query.get("redirect_uri")}?${new URLSearchParams({ code, state: query.get("state")! })}`);
    }
    if (pathname === "/logout") {
      this.logouts.push(query);
      return redirect(query.get("post_logout_redirect_uri")!);
    }
    if (pathname !== "/token") {
      const [authorization_endpoint, token_endpoint, end_session_endpoint] = ["authorize", "token", "logout"].map(
        (path) => `${this.url}/${path}`,
      );
      return response.end(
        JSON.stringify({ issuer: this.url, authorization_endpoint, token_endpoint, end_session_endpoint }),
      );
    }
    const form = new URLSearchParams(await text(request));
    if (form.get("client_id") !== "console" || !this.allows(form))
      return response.writeHead(400).end('{"error": "invalid_grant"}');
    this.grants.push(form.get("grant_type")!);
    response.end(JSON.stringify({ access_token: this.token(), refresh_token: "again", id_token: "who" }));
  }
}

task(
  "an operator signs in at an OpenID provider, stays in while the token is renewed, and signs out there",
  async (op) => {
    const { page } = op;
    const provider = new Provider();
    await once(provider.server.listen(0, "127.0.0.1"), "listening");
    provider.url = `http://127.0.0.1:${(provider.server.address() as AddressInfo).port}`;
    const directory = mkdtempSync(join(tmpdir(), "coney-key-"));
    writeFileSync(join(directory, "key.pem"), provider.keys.publicKey.export({ type: "spki", format: "pem" }));
    const broker = await new Broker().create("/mq", [
      "auth_backends.1 = oauth2",
      "auth_backends.2 = internal",
      "auth_oauth2.resource_server_id = mq",
      `auth_oauth2.signing_keys.main = ${directory}/key.pem`,
      "management.oauth_enabled = true",
      "management.oauth_client_id = console",
      `management.oauth_provider_url = ${provider.url}`,
    ]);
    try {
      await page.goto(`${broker.url}js/oidc-oauth/login-callback.html?code=planted&state=x`);
      await op.sees("not begun in this tab");

      provider.scope = "mq.read:*/*";
      await op.button("Single sign-on").click();
      await op.sees("gives no management tag");
      await op.button("Single sign-on").waitFor();
      assert.equal(await page.getByLabel("Password").count(), 0);

      provider.scope = "mq.tag:monitoring";
      provider.lifetime = 20;
      await page.goto(`${broker.url}#/connections`);
      await op.button("Single sign-on").click();
      await page.getByRole("heading", { name: "Connections" }).first().waitFor();
      provider.lifetime = 3600;
      provider.scope = "mq.tag:administrator";
      assert.doesNotMatch(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage])), /eyJ|verifier/);
      await page.getByRole("link", { name: "Admin" }).waitFor();
      assert.equal(provider.grants.at(-1), "refresh_token");

      await op.button("Log out").click();
      await eventually(async () => assert.equal(provider.logouts[0]!.get("id_token_hint"), "who"));
      await op.button("Single sign-on").waitFor();
    } finally {
      await page.goto("about:blank");
      await broker.close();
      provider.server.close().closeAllConnections();
      rmSync(directory, { recursive: true });
    }
  },
  { loggedIn: false, within: "http://127.0.0.1:" },
);
