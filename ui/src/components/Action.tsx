import type { ComponentChildren } from "preact";
import { useEffect, useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { account, api } from "../api/client";
import { refreshAll } from "../api/useResource";
import { forgetPlaces, navigate, place } from "../lib/location";
import { Store } from "../lib/store";
import type { Entries } from "./fields";
import { Form } from "./Form";
import type { Parent } from "./layout";
import { announce, announceFailure } from "./Toast";

interface Props extends Parent {
  /** Of the button that opens the dialog, and of the one that submits it unless `submit` is given. */
  label: string;
  title: string;
  submit?: string;
  look?: "primary" | "quiet";
  danger?: boolean;
  /** The open dialog follows changes to `children` and `run`, for as long as its title stays the same. */
  live?: boolean;
  /** Does it, and says what was done. */
  run: (entries: Entries) => Promise<string>;
}

/** The open dialog, as it was when it opened. It outlives its button, whose row may change or go meanwhile. */
const opened = new Store<{ id: string; props: Props } | null>(null);

function Dialog({ label, title, submit = label, danger, run, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  const [sent, setSent] = useState(false);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();

  async function act(entries: Entries) {
    const user = account.value?.name;
    setSent(true);
    try {
      const outcome = await run(entries);
      if (account.value?.name === user) announce(outcome);
      else if (!account.value) forgetPlaces(); // `run` may have gone to what it made
      close();
    } catch (error) {
      if (dialog.current?.open) throw error;
      if (account.value?.name === user) announceFailure(`${title.replace(/\?$/, "")}: ${(error as Error).message}`);
    } finally {
      setSent(false);
      refreshAll();
    }
  }

  // This comes first, so that it has the focus in a dialog that only asks.
  const cancel = (
    <button type="button" onClick={close}>
      {sent ? "Close" : "Cancel"}
    </button>
  );
  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={() => opened.set(null)}>
      <h2 id={titleId}>{title}</h2>
      <Form submit={submit} danger={danger} run={act} others={cancel}>
        {children}
        {sent && <p class="loading">This has been sent and cannot be taken back. You will be told how it ends.</p>}
      </Form>
    </dialog>
  );
}

export function Dialogs() {
  const dialog = opened.use();
  useEffect(() => () => opened.set(null), [place.use().path.join("/")]);
  return dialog && <Dialog key={dialog.id} {...dialog.props} />;
}

/** A button that asks, in a dialog, before it changes anything. */
export function Action(props: Props) {
  const id = useId();
  const open = () => opened.set({ id, props });
  useLayoutEffect(() => {
    if (props.live && opened.value?.id === id && opened.value.props.title === props.title) open();
  });
  return (
    <button type="button" class={`${props.look ?? ""} ${props.danger ? "danger" : ""}`} onClick={open}>
      {props.label}
    </button>
  );
}

interface DeleteProps extends Parent {
  /** Such as "queue “orders”". */
  what: string;
  url: string;
  /** Where to go afterwards, if the page itself is about the thing. */
  then?: string[];
  /** As it was read: see `api`. */
  version?: string;
  /** Of what else it will affect. */
  warnings?: ComponentChildren;
}

export function Delete({ what, url, then, version, warnings, children }: DeleteProps) {
  async function run() {
    const from = place.value;
    await api.delete(url, version);
    if (then && place.value === from) navigate(then);
    return `Deleted ${what}.`;
  }
  return (
    <Action label="Delete" title={`Delete ${what}?`} look={then ? undefined : "quiet"} danger live={!version} run={run}>
      <p>{children}</p>
      {warnings}
    </Action>
  );
}
