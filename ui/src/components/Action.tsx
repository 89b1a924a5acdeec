import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { api } from "../api/client";
import { refreshAll } from "../api/useResource";
import { navigate } from "../lib/location";
import type { Entries } from "./fields";
import { Form } from "./Form";
import type { Parent } from "./layout";
import { announce } from "./Toast";

interface Props extends Parent {
  /** Of the button that opens the dialog, and of the one that submits it unless `submit` is given. */
  label: string;
  title: string;
  submit?: string;
  look?: "primary" | "quiet";
  danger?: boolean;
  /** Does it, and says what was done. */
  run: (entries: Entries) => Promise<string>;
}

function Dialog({ label, title, submit = label, danger, run, children, onClose }: Props & { onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();

  async function act(entries: Entries) {
    announce(await run(entries));
    close();
    refreshAll();
  }

  // Cancel comes first, so that it has the focus in a dialog that only asks.
  const cancel = (
    <button type="button" onClick={close}>
      Cancel
    </button>
  );
  return (
    <dialog ref={dialog} aria-labelledby={titleId} onClose={onClose}>
      <h2 id={titleId}>{title}</h2>
      <Form submit={submit} danger={danger} run={act} others={cancel}>
        {children}
      </Form>
    </dialog>
  );
}

/** A button that asks, in a dialog, before it changes anything. */
export function Action(props: Props) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button type="button" class={`${props.look ?? ""} ${props.danger ? "danger" : ""}`} onClick={() => setOpen(true)}>
        {props.label}
      </button>
      {open && <Dialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

interface DeleteProps extends Parent {
  /** Such as "queue “orders”". */
  what: string;
  url: string;
  /** Where to go afterwards, if the page itself is about the thing. */
  then?: string[];
}

export function Delete({ what, url, then, children }: DeleteProps) {
  async function run() {
    await api.delete(url);
    if (then) navigate(then);
    return `Deleted ${what}.`;
  }
  return (
    <Action label="Delete" title={`Delete ${what}?`} look={then ? undefined : "quiet"} danger run={run}>
      <p>{children}</p>
    </Action>
  );
}
