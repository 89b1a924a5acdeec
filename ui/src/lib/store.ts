import { useLayoutEffect, useState } from "preact/hooks";

/** One value that components share. Those that call `use` are drawn again when it changes. */
export class Store<T> {
  private listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T): void {
    this.value = value;
    for (const listener of this.listeners) listener(value);
  }

  use(): T {
    const [, update] = useState(this.value);
    useLayoutEffect(() => {
      this.listeners.add(update);
      update(this.value);
      return () => void this.listeners.delete(update);
    }, []);
    return this.value;
  }
}
