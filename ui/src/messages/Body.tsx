import type { Message } from "../api/types";
import { useState } from "preact/hooks";
import { bytes } from "../lib/format";

const HEX_BYTES = 4096;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;
const JSON_DEPTH = 32; // indentation stops growing here, so that nesting cannot square the size

function payloadBytes({ payload, payload_encoding }: Message): Uint8Array {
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
  return json.match(JSON_TOKEN)?.map((token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token.endsWith(":")) return `${token} `;
    return <span class={token.startsWith('"') ? "json-text" : "json-value"}>{token}</span>;
  });
}

function hexDump(data: Uint8Array): string {
  const hex = (n: number, width: number) => n.toString(16).padStart(width, "0");
  const lines = [];
  for (let at = 0; at < Math.min(data.length, HEX_BYTES); at += 16) {
    const row = [...data.subarray(at, at + 16)];
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(
      `${hex(at, 4)}  ${row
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

export function Body({ message }: { message: Message }) {
  const forms = formsOf(message);
  const [form, setForm] = useState(forms[0]);
  const data = payloadBytes(message);
  const shown = form === "Hex" ? Math.min(data.length, HEX_BYTES) : data.length;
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
        </div>
      </header>
      <pre class={form === "Hex" ? "hex" : undefined} tabIndex={0}>
        {form === "Hex" ? hexDump(data) : form === "JSON" ? indented(message.payload) : message.payload}
      </pre>
      {shown < message.payload_bytes && (
        <small>
          The first {bytes(shown)} of {bytes(message.payload_bytes)}.
        </small>
      )}
    </section>
  );
}
