import { scrollMemory } from "./location";

history.scrollRestoration = "manual"; // the browser would do it before the rows have come

/** Scrolls a view to where it was left, once `content` is tall enough, and from then on notes where it is. */
export function restoreScroll(content: HTMLElement): () => void {
  const wanted = scrollMemory()?.scrollY ?? 0;
  const ended = new AbortController();
  const options = { signal: ended.signal, passive: true };

  function settle() {
    growth.disconnect();
    addEventListener("scroll", note, options);
  }

  function note() {
    const memory = scrollMemory();
    if (memory) memory.scrollY = scrollY;
  }

  const growth = new ResizeObserver(() => {
    scrollTo(0, wanted);
    if (scrollY >= wanted - 1) settle();
  });
  growth.observe(content);
  for (const input of ["wheel", "touchstart", "keydown", "pointerdown"]) addEventListener(input, settle, options);
  return () => {
    growth.disconnect();
    ended.abort();
  };
}
