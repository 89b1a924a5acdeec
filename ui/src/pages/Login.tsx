import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { api } from "../api/client";
import { logIn, signIn } from "../api/session";
import type { LoginWays } from "../api/signIn";
import { Input } from "../components/fields";
import { Form } from "../components/Form";
import { Brand } from "../components/Shell";
import { Caution } from "../components/states";

export function LoginPage({ note }: { note: string }) {
  const [ways, setWays] = useState<LoginWays>({ password: true, resource_servers: [] });
  // The note changes when a lost broker returns.
  useEffect(() => void api.get<LoginWays>("login").then(setWays, () => {}), [note]);
  // A browser honours autofocus only once, and so not after a logout.
  useLayoutEffect(() => document.querySelector("input")?.focus(), []);
  const servers = ways.resource_servers;
  return (
    <main class="login">
      <Brand />
      <div class="card">
        <h1>Log in</h1>
        {note && <Caution>{note}</Caution>}
        {servers.map(({ id, label }) => (
          <Form key={id} submit={label ?? (servers.length > 1 ? id : "Single sign-on")} run={() => signIn(id)}>
            {null}
          </Form>
        ))}
        {ways.password && (
          <Form submit="Log in" run={({ text }) => logIn(text("username"), text("password"))}>
            <Input name="username" label="Username" autocomplete="username" required />
            <Input name="password" label="Password" autocomplete="current-password" type="password" required />
          </Form>
        )}
        {!ways.password && servers.length === 0 && <p>This broker takes only tokens, and offers no sign-in.</p>}
      </div>
    </main>
  );
}
