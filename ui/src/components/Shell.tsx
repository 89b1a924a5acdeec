import { useEffect, useRef, useState } from "preact/hooks";
import { account, api, lostAt } from "../api/client";
import type { Account } from "../api/types";
import { dateTime } from "../lib/format";
import { href, place } from "../lib/location";
import { Icon, type IconName } from "./Icon";
import type { Parent } from "./layout";
import { announce, Toast } from "./Toast";

export interface Section {
  id: IconName;
  label: string;
}

export function Brand() {
  return (
    <span class="brand">
      <img src="icon.svg" alt="" width={26} height={26} />
      Coney
    </span>
  );
}

export function applyTheme(): void {
  document.documentElement.dataset.theme = localStorage.getItem("coney.theme") ?? "system";
}

function ThemeChoice() {
  const [theme, setTheme] = useState(document.documentElement.dataset.theme);
  function choose(chosen: string) {
    localStorage.setItem("coney.theme", chosen);
    applyTheme();
    setTheme(chosen);
  }
  return (
    <select aria-label="Theme" value={theme} onChange={(event) => choose(event.currentTarget.value)}>
      <option value="system">Auto</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}

function LostConnection() {
  const since = lostAt.use();
  return since === null ? null : (
    <p class="lost" role="alert">
      <strong>The broker is not answering.</strong> What you see is from before {dateTime(since)}. Trying again…
    </p>
  );
}

function focusSearch(event: KeyboardEvent) {
  if (event.key !== "/" || (event.target as Element).closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  document.querySelector<HTMLElement>("main input[type=search]")?.focus();
}

function logOut() {
  api.delete("login").then(
    () => account.set(null),
    (error: Error) => announce(`You are still logged in. ${error.message}`),
  );
}

export function Shell({ user, sections, children }: { user: Account; sections: Section[] } & Parent) {
  const main = useRef<HTMLElement>(null);
  const { path, query } = place.use();
  const current = path[0] ?? "overview";

  useEffect(() => {
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);
  useEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [href(path.slice(0, current === "admin" ? 1 : 3))]);

  return (
    <div class="shell">
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <aside>
        <Brand />
        <nav aria-label="Main">
          {sections.map(({ id, label }) => (
            <a href={href([id], { vhost: query.vhost })} aria-current={id === current ? "page" : undefined}>
              <Icon name={id} />
              {label}
            </a>
          ))}
        </nav>
        <div class="account">
          <strong class="name">{user.name}</strong>
          <ThemeChoice />
          <button onClick={logOut}>Log out</button>
        </div>
      </aside>
      <main ref={main} tabIndex={-1} class="stack">
        <LostConnection />
        {children}
      </main>
      <Toast />
    </div>
  );
}
