/** When the element that has the focus is removed, the nearest card that held it takes over, or else `main`. */
export function keepFocusWithin(main: HTMLElement): () => void {
  let holders: HTMLElement[] = [];

  function noteHolders({ target }: FocusEvent) {
    holders = [target as HTMLElement];
    for (let card = holders[0]; (card = card?.parentElement?.closest("section") ?? undefined);) holders.push(card);
  }

  const observer = new MutationObserver(() => {
    if (holders[0]?.isConnected !== false || document.activeElement !== document.body) return;
    (holders.find((holder) => holder.isConnected) ?? main).focus({ preventScroll: true });
  });
  observer.observe(document.body, { childList: true, subtree: true });
  main.addEventListener("focusin", noteHolders);
  return () => {
    observer.disconnect();
    main.removeEventListener("focusin", noteHolders);
  };
}
