import { useMemo, useState } from "preact/hooks";
import type { Message } from "../api/types";
import { Problem } from "../components/states";
import { bytes } from "../lib/format";
import { saveFile } from "../lib/save";
import { BODY_BYTES_SHOWN } from "./useBrowse";

const HEX_BYTES = { atFirst: 4096, atMost: 1 << 20 };
const COLOURED_CHARACTERS = 500_000; // each coloured value is an element
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;
const JSON_DEPTH = 32; // indentation stops growing here, so that nesting cannot square the size

function payloadBytes({ payload, payload_encoding }: Message): Uint8Array<ArrayBuffer> {
  return payload_encoding === "base64"
    ? Uint8Array.from(atob(payload), (char) => char.charCodeAt(0))
    : new TextEncoder().encode(payload);
}

export function isBinary({ payload, payload_encoding }: Message): boolean {
  return payload_encoding === "base64" || /[\0-\x08\x0e-\x1f]/.test(payload);
}

function isJson(text: string): boolean {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/** Indents the tokens as they were sent: parsing would round long numbers and drop repeated keys. */
function indented(json: string) {
  let depth = 0;
  const newLine = (step: number) => "\n" + "  ".repeat(Math.min((depth += step), JSON_DEPTH));
  const coloured = json.length <= COLOURED_CHARACTERS;
  const parts = json.match(JSON_TOKEN)!.map((token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token.endsWith(":")) return `${token} `;
    return coloured ? <span class={token.startsWith('"') ? "json-text" : "json-value"}>{token}</span> : token;
  });
  return coloured ? parts : parts.join("");
}

function hexDump(data: Uint8Array): string {
  const hex = (n: number, width: number) => n.toString(16).padStart(width, "0");
  const lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const row = [...data.subarray(at, at + 16)];
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(
      `${hex(at, data.length > 0x10000 ? 5 : 4)}  ${row
        .map((byte) => hex(byte, 2))
        .join(" ")
        .padEnd(47)}  ${text}`,
    );
  }
  return lines.join("\n");
}

function formsOf(message: Message): string[] {
  if (isBinary(message)) return ["Hex", message.payload_encoding === "base64" ? "Base64" : "Text"];
  return isJson(message.payload) ? ["JSON", "Text", "Hex"] : ["Text", "Hex"];
}

/** A body may be whole and still too long to draw unasked. */
function firstPart(message: Message): Message {
  return message.payload.length <= BODY_BYTES_SHOWN * 2
    ? message
    : { ...message, payload: message.payload.slice(0, BODY_BYTES_SHOWN) };
}

interface Props {
  message: Message;
  /** Fetches the message again, if its body may have been cut short. */
  loadWhole?: (message: Message) => Promise<Message>;
}

export function Body({ message: given, loadWhole }: Props) {
  const [whole, setWhole] = useState<Message>();
  const [chosen, setForm] = useState("");
  const [error, setError] = useState<Error>();
  const message = useMemo(() => whole ?? firstPart(given), [whole, given.payload]);
  const [forms, data] = useMemo(() => [formsOf(message), payloadBytes(message)], [message]);
  const form = forms.includes(chosen) ? chosen : forms[0];
  const shown = form === "Hex" ? Math.min(data.length, whole ? HEX_BYTES.atMost : HEX_BYTES.atFirst) : data.length;
  const content = useMemo(
    () =>
      form === "Hex" ? hexDump(data.subarray(0, shown)) : form === "JSON" ? indented(message.payload) : message.payload,
    [message, form, shown],
  );

  function withWhole(use: (message: Message) => void) {
    const isCut = !whole && loadWhole && payloadBytes(given).length < given.payload_bytes;
    setError(undefined);
    (isCut ? loadWhole(given) : Promise.resolve(whole ?? given)).then(use, setError);
  }
  const save = (all: Message) => saveFile(isBinary(all) ? "body.bin" : "body.txt", payloadBytes(all));

  return (
    <section class="body" aria-label="Body">
      <header>
        <h3>Body</h3>
        <div class="segments">
          {forms.map((name) => (
            <button aria-pressed={name === form} onClick={() => setForm(name)}>
              {name}
            </button>
          ))}
          <button onClick={() => withWhole(save)}>Save</button>
        </div>
      </header>
      <pre class={form === "Hex" ? "hex" : undefined} tabIndex={0}>
        {content}
      </pre>
      {shown < message.payload_bytes && (
        <small>
          The first {bytes(shown)} of {bytes(message.payload_bytes)}.{" "}
          {whole ? (
            "Save it to see the rest."
          ) : (
            <button class="link" onClick={() => withWhole(setWhole)}>
              Show all
            </button>
          )}
        </small>
      )}
      <Problem error={error} />
    </section>
  );
}
