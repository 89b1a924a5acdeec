import { useLayoutEffect } from "preact/hooks";
import { logIn } from "../api/session";
import { Input } from "../components/fields";
import { Form } from "../components/Form";
import { Brand } from "../components/Shell";
import { Caution } from "../components/states";

export function LoginPage({ note }: { note: string }) {
  // A browser honours autofocus only once, and so not after a logout.
  useLayoutEffect(() => document.querySelector("input")?.focus(), []);
  return (
    <main class="login">
      <Brand />
      <div class="card">
        <h1>Log in</h1>
        <Form submit="Log in" run={({ text }) => logIn(text("username"), text("password"))}>
          {note && <Caution>{note}</Caution>}
          <Input name="username" label="Username" autocomplete="username" required />
          <Input name="password" label="Password" autocomplete="current-password" type="password" required />
        </Form>
      </div>
    </main>
  );
}
