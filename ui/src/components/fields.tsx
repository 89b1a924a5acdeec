// The inputs of forms. The browser holds their values, and `Entries` reads them at submission.
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Fields } from "../api/types";
import { nameText, parseValue, quoted, valueText } from "../lib/format";
import { Icon } from "./Icon";

export class Entries {
  private data: FormData;

  constructor(form: HTMLFormElement) {
    this.data = new FormData(form);
  }

  text = (name: string) => String(this.data.get(name) ?? "");
  number = (name: string) => (this.text(name) === "" ? undefined : Number(this.text(name)));
  /** For a request's body, with every digit kept. */
  exactNumber = (name: string) =>
    /^-?\d+$/.test(this.text(name)) ? JSON.rawJSON(`${BigInt(this.text(name))}`) : this.number(name);
  flag = (name: string) => this.data.has(name);
  all = (name: string) => this.data.getAll(name).map(String);
  file = (name: string) => this.data.get(name) as File;

  /** The name for something new. */
  name = (field: string) => {
    const name = this.text(field);
    if (name.trim() === "") throw new Error("The name is blank.");
    if (name.trim() !== name) throw new Error(`The name ${quoted(name)} begins or ends with a space.`);
    return name;
  };

  /** The rows of a `Pairs` as they were typed, without those that are wholly empty. */
  pairs(name: string): [name: string, value: string][] {
    const values = this.all(`${name}.value`);
    const rows = new Map<string, string>();
    for (const [i, typed] of this.all(`${name}.name`).entries()) {
      const [key, value = ""] = [typed.trim(), values[i]];
      if (key === "" && value !== "") throw new Error(`The row with the value ${quoted(value)} has no name.`);
      if (rows.has(key)) throw new Error(`Two rows have the name ${quoted(key)}. Remove one.`);
      if (key !== "") rows.set(key, value);
    }
    return [...rows];
  }

  /** The same, with each value read as JSON if it can be. */
  fields(name: string): Fields {
    return Object.fromEntries(this.pairs(name).map(([key, value]) => [key, parseValue(value)]));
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
  type?: "text" | "number" | "password" | "file" | "datetime-local";
  placeholder?: string;
  autocomplete?: string;
  min?: number;
  max?: number;
  step?: number;
  onInput?: (event: { currentTarget: HTMLInputElement }) => void;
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

interface ChoiceProps extends FieldProps {
  options: string[];
  /** The label of a first option, whose value is empty. */
  none?: string;
  onChange?: (value: string) => void;
}

export function Choice(props: ChoiceProps) {
  const { name, options, none, initial, required, onChange } = props;
  const select = (id: string) => (
    <select id={id} name={name} required={required} onChange={(event) => onChange?.(event.currentTarget.value)}>
      {none && <option value="">{none}</option>}
      {options.map((option) => (
        <option key={option} value={option} selected={option === initial}>
          {nameText(option)}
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
  /** Its values are read with `Entries.pairs`, and so never as JSON. */
  verbatim?: boolean;
}

/** Any number of names with values: arguments, headers or a policy's definition. */
export function Pairs({ name, label, noun, initial = {}, suggestions = [], verbatim }: PairsProps) {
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

  function remove(id: number) {
    fieldset.current?.querySelector<HTMLElement>(":scope > button")?.focus();
    setRows(rows.filter((other) => other.id !== id));
  }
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
          <button type="button" class="quiet" aria-label={`Remove ${noun}`} onClick={() => remove(id)}>
            <Icon name="close" />
          </button>
        </div>
      ))}
      {rows.length > 0 && !verbatim && (
        <small>A value is read as JSON if it can be: 5 is a number, and "5" is text.</small>
      )}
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
