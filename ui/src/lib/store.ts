import { useLayoutEffect, useState } from "preact/hooks";

/** One value that components share. Those that call `use` are drawn again when it changes. */
export class Store<T> {
  private listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    for (const listener of this.listeners) listener(value);
  }

  /** Returns the function that stops it. */
  listen(listener: (value: T) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  use(): T {
    const [, update] = useState(this.value);
    useLayoutEffect(() => {
      update(this.value);
      return this.listen(update);
    }, []);
    return this.value;
  }
}
