import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { nameText } from "../lib/format";
import { href, sectionHref } from "../lib/location";

export interface Parent {
  children?: ComponentChildren;
}

interface PageProps extends Parent {
  title: string;
  /** The list that this page's subject belongs to: its label and first segment. */
  within?: [string, string];
  about?: ComponentChildren;
  actions?: ComponentChildren;
}

export function Page({ title, within, about, actions, children }: PageProps) {
  useLayoutEffect(() => void (document.title = `${title} · Coney`), [title]);
  return (
    <>
      <header class="page-header">
        <div>
          {within && (
            <a class="crumb" href={sectionHref(within[1])}>
              {within[0]}
            </a>
          )}
          <h1>{nameText(title)}</h1>
          {about && <div class="about">{about}</div>}
        </div>
        <div class="row">{actions}</div>
      </header>
      {children}
    </>
  );
}

interface CardProps extends Parent {
  title?: string;
  note?: string;
  actions?: ComponentChildren;
}

export function Card({ title, note, actions, children }: CardProps) {
  return (
    <section class="card" aria-label={title} tabIndex={-1}>
      {title && (
        <header>
          <div>
            <h2>{title}</h2>
            {note && <p class="muted">{note}</p>}
          </div>
          <div class="row">{actions}</div>
        </header>
      )}
      {children}
    </section>
  );
}

export interface Tab {
  /** The segment that follows `base`; empty for the first tab. */
  id: string;
  label: string;
  view: ComponentChildren;
}

/** Tabs are links, so each has a URL. One that is `false` is left out. */
export function Tabs({ base, current, tabs }: { base: string[]; current?: string; tabs: (Tab | false)[] }) {
  const shown = tabs.filter((tab) => tab !== false);
  const chosen = shown.find((tab) => tab.id === current) ?? shown[0];
  return (
    <>
      <nav class="tabs" aria-label="Sections">
        {shown.map((tab) => (
          <a href={href(tab.id ? [...base, tab.id] : base)} aria-current={tab === chosen ? "page" : undefined}>
            {tab.label}
          </a>
        ))}
      </nav>
      <div class="stack" key={chosen?.id}>
        {chosen?.view}
      </div>
    </>
  );
}
