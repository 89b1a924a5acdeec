import { Store } from "../lib/store";

const SHOWN_MS = 6000;

const notice = new Store("");
let timer = 0;

export function announce(text: string): void {
  notice.set(text);
  clearTimeout(timer);
  timer = window.setTimeout(() => notice.set(""), SHOWN_MS);
}

export function Toast() {
  const text = notice.use();
  return <div role="status">{text && <p class="toast">{text}</p>}</div>;
}
