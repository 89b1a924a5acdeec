import { Store } from "../lib/store";

const SHOWN_MS = 6000;

const notice = new Store("");
const failures = new Store<string[]>([]);
let timer = 0;

export function announce(text: string): void {
  notice.set(text);
  clearTimeout(timer);
  timer = window.setTimeout(() => notice.set(""), SHOWN_MS);
}

/** It stays until it is dismissed. */
export function announceFailure(text: string): void {
  failures.set([...new Set([...failures.value, text])]);
}

export function withdrawNotices(): void {
  notice.set("");
  failures.set([]);
}

export function Toast() {
  const text = notice.use();
  const dismiss = (failure: string) => failures.set(failures.value.filter((other) => other !== failure));
  return (
    <div class="toasts">
      {failures.use().map((failure) => (
        <div key={failure} class="problem row" role="alert">
          <p>{failure}</p>
          <button onClick={() => dismiss(failure)}>Dismiss</button>
        </div>
      ))}
      <div role="status">{text && <p class="toast">{text}</p>}</div>
    </div>
  );
}
