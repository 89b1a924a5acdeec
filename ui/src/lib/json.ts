declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}

/** As JSON.parse, but a 64-bit integer, such as an id in a header, keeps every digit when written again. */
export function parseJson(text: string): unknown {
  return JSON.parse(text, (_key, value: unknown, context?: { source: string }) =>
    context && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? JSON.rawJSON(context.source)
      : value,
  );
}
