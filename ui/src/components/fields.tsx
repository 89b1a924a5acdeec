// The inputs of forms. The browser holds their values, and `Entries` reads them at submission.
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Fields } from "../api/types";
import { parseValue, valueText } from "../lib/format";
import { Icon } from "./Icon";

export class Entries {
  private data: FormData;

  constructor(form: HTMLFormElement) {
    this.data = new FormData(form);
  }

  text = (name: string) => String(this.data.get(name) ?? "");
  number = (name: string) => (this.text(name) === "" ? undefined : Number(this.text(name)));
  flag = (name: string) => this.data.has(name);
  all = (name: string) => this.data.getAll(name).map(String);
  file = (name: string) => this.data.get(name) as File;

  /** Of a `Pairs`. */
  fields(name: string): Fields {
    const values = this.all(`${name}.value`);
    const pairs = this.all(`${name}.name`).map((key, i) => [key.trim(), parseValue(values[i] ?? "")]);
    return Object.fromEntries(pairs.filter(([key]) => key));
  }
}

interface FieldProps {
  name: string;
  label: string;
  hint?: string;
  initial?: string;
  required?: boolean;
}

function Labelled({ label, hint, input }: FieldProps & { input: (id: string) => ComponentChildren }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {input(id)}
      {hint && <small>{hint}</small>}
    </div>
  );
}

interface InputProps extends FieldProps {
  type?: "text" | "number" | "password" | "file";
  placeholder?: string;
  autocomplete?: string;
  autofocus?: boolean;
  min?: number;
  max?: number;
}

export function Input(props: InputProps) {
  const { label, hint, initial, type = "text", ...attributes } = props;
  // Preact types each kind of input apart; these attributes suit them all.
  const own = { type: type as "text", autocomplete: "off", spellcheck: false, defaultValue: initial };
  return <Labelled {...props} input={(id) => <input id={id} {...own} {...attributes} />} />;
}

export function LongText(props: FieldProps) {
  return <Labelled {...props} input={(id) => <textarea id={id} name={props.name} rows={6} spellcheck={false} />} />;
}

export function Choice(props: FieldProps & { options: string[]; onChange?: (value: string) => void }) {
  const { name, options, initial, required, onChange } = props;
  const select = (id: string) => (
    <select id={id} name={name} required={required} onChange={(event) => onChange?.(event.currentTarget.value)}>
      {options.map((option) => (
        <option key={option} value={option} selected={option === initial}>
          {option}
        </option>
      ))}
    </select>
  );
  return <Labelled {...props} input={select} />;
}

interface CheckProps extends Pick<FieldProps, "name" | "label" | "hint"> {
  value?: string;
  on?: boolean;
  radio?: boolean;
}

export function Check({ name, label, hint, value = "on", on, radio }: CheckProps) {
  return (
    <label class="check">
      <input type={(radio ? "radio" : "checkbox") as "checkbox"} name={name} defaultValue={value} defaultChecked={on} />
      <span>
        {label}
        {hint && <small>{hint}</small>}
      </span>
    </label>
  );
}

interface PairsProps extends Pick<FieldProps, "name" | "label"> {
  /** What one row is called, such as "header". */
  noun: string;
  initial?: Fields;
  suggestions?: string[];
}

/** Any number of names with values: arguments, headers or a policy's definition. */
export function Pairs({ name, label, noun, initial = {}, suggestions = [] }: PairsProps) {
  const listId = useId();
  const serial = useRef(0);
  const row = (key = "", value = "") => ({ id: serial.current++, key, value });
  const [rows, setRows] = useState(() => Object.entries(initial).map(([key, value]) => row(key, valueText(value))));
  const fieldset = useRef<HTMLFieldSetElement>(null);
  const initialCount = useRef(serial.current);
  // A row that was just added takes the focus.
  useLayoutEffect(() => {
    if (serial.current > initialCount.current)
      fieldset.current?.querySelector<HTMLElement>(".pair:last-of-type input")?.focus();
  }, [serial.current]);
  return (
    <fieldset class="pairs" ref={fieldset}>
      <legend>{label}</legend>
      {rows.map(({ id, key, value }) => (
        <div key={id} class="pair">
          <input
            name={`${name}.name`}
            aria-label={`Name of ${noun}`}
            placeholder="name"
            list={listId}
            defaultValue={key}
          />
          <input name={`${name}.value`} aria-label={`Value of ${noun}`} placeholder="value" defaultValue={value} />
          <button
            type="button"
            class="quiet"
            aria-label={`Remove ${noun}`}
            onClick={() => setRows(rows.filter((other) => other.id !== id))}
          >
            <Icon name="close" />
          </button>
        </div>
      ))}
      {rows.length > 0 && <small>A value is read as JSON if it can be: 5 is a number, and "5" is text.</small>}
      <button type="button" class="link" onClick={() => setRows([...rows, row()])}>
        Add {noun}
      </button>
      <datalist id={listId}>
        {suggestions.map((suggestion) => (
          <option value={suggestion} />
        ))}
      </datalist>
    </fieldset>
  );
}
