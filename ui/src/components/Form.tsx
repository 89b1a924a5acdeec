import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Entries } from "./fields";
import type { Parent } from "./layout";
import { Problem } from "./states";

interface Props extends Parent {
  submit: string;
  danger?: boolean;
  /** What it throws is shown in the form, which keeps what was typed. */
  run: (entries: Entries) => unknown;
  /** Buttons that come before the one that submits. */
  others?: ComponentChildren;
}

export function Form({ submit, danger, run, others, children }: Props) {
  const [busy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();

  async function send(form: HTMLFormElement) {
    setBusy(true);
    setError(undefined);
    try {
      await run(new Entries(form));
    } catch (thrown) {
      setError(thrown as Error);
    }
    setBusy(false);
  }

  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (!busy) void send(event.currentTarget);
      }}
    >
      {children}
      <Problem error={error} />
      <div class="row form-buttons">
        {others}
        <button class={danger ? "primary danger" : "primary"} aria-disabled={busy}>
          {submit}
        </button>
      </div>
    </form>
  );
}
