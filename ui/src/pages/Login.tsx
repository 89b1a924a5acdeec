import { account, api } from "../api/client";
import type { Account } from "../api/types";
import { Input, type Entries } from "../components/fields";
import { Form } from "../components/Form";
import { Brand } from "../components/Shell";

async function logIn({ text }: Entries) {
  account.set(await api.post<Account>("login", { username: text("username"), password: text("password") }));
}

export function LoginPage() {
  return (
    <main class="login">
      <Brand />
      <div class="card">
        <h1>Log in</h1>
        <Form submit="Log in" run={logIn}>
          <Input name="username" label="Username" autocomplete="username" required autofocus />
          <Input name="password" label="Password" autocomplete="current-password" type="password" required />
        </Form>
      </div>
    </main>
  );
}
