import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { lostAt } from "../api/client";
import { logOut } from "../api/session";
import type { Account } from "../api/types";
import { keepFocusWithin } from "../lib/focus";
import { dateTime, nameText } from "../lib/format";
import { href, place, sectionHref } from "../lib/location";
import { restoreScroll } from "../lib/scroll";
import { Dialogs } from "./Action";
import { Icon, type IconName } from "./Icon";
import type { Parent } from "./layout";
import { Caution, silenceOf } from "./states";
import { Toast } from "./Toast";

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

function ClusterTrouble({ node, unreachable_nodes: nodes, has_majority }: Account) {
  return nodes.length === 0 ? null : (
    <Caution>
      <strong>{silenceOf(nodes)}</strong> The clients and messages there are left out of all lists, totals and charts,
      their past included.
      {!has_majority && <strong> Node {node} is without a majority, so nothing can be changed through it.</strong>}
    </Caution>
  );
}

function focusSearch(event: KeyboardEvent) {
  if (event.key !== "/" || (event.target as Element).closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  document.querySelector<HTMLElement>("main input[type=search]")?.focus();
}

export function Shell({ user, sections, children }: { user: Account; sections: Section[] } & Parent) {
  const main = useRef<HTMLElement>(null);
  const { path } = place.use();
  const current = path[0] ?? "overview";

  useEffect(() => {
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);
  useEffect(() => keepFocusWithin(main.current!), []);
  useLayoutEffect(() => {
    main.current?.focus({ preventScroll: true });
    return restoreScroll(main.current!);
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
            <a href={sectionHref(id)} aria-current={id === current ? "page" : undefined}>
              <Icon name={id} />
              {label}
            </a>
          ))}
        </nav>
        <div class="account">
          <p class="name">
            <strong>{nameText(user.name)}</strong> <small>on node {user.node}</small>
          </p>
          <ThemeChoice />
          <button onClick={logOut}>Log out</button>
        </div>
      </aside>
      <main ref={main} tabIndex={-1} class="stack">
        <LostConnection />
        <ClusterTrouble {...user} />
        {children}
      </main>
      <Dialogs />
      <Toast />
    </div>
  );
}
