/** Keeps the view usable by keyboard: Escape closes what was opened, and the focus is never dropped. */

import type { Host } from "./host";

const REGIONS = "[data-item], .mw-peak-card, .mw-view";

/** Keeps a notebook from taking a control's arrow keys. It blocks all shortcuts, so the panel omits it. */
export function ownKeys(host: Host): object {
  return host.isPanel ? {} : { "data-lm-suppress-shortcuts": true };
}

/** Presses the button marked `data-closes` in the nearest region that has one. */
export function closeOnEscape(event: KeyboardEvent): void {
  if (event.key !== "Escape" || !(event.target instanceof Element)) return;
  for (let region = event.target.closest(REGIONS); region;) {
    const button =
      region.querySelector<HTMLElement>(".mw-confirm [data-closes]") ??
      region.querySelector<HTMLElement>("[data-closes]");
    if (button) {
      event.stopPropagation();
      button.click();
      return;
    }
    region = region.parentElement?.closest(REGIONS) ?? null;
  }
}

/** When a redraw moves or removes the focused control, keeps the focus on it, or on what took its place. */
export function keepFocus(container: HTMLElement): () => void {
  let last: { control: HTMLElement; item: string | undefined; isPeak: boolean } | null = null;
  const listening = new AbortController();

  const restore = (): void => {
    if (!last || last.control.matches(":focus")) return;
    const active = document.activeElement;
    if (active && active !== document.body) return;
    const heir = last.control.isConnected ? last.control : heirOf(container, last.item, last.isPeak);
    // A notebook activates the cell that gains the focus, and the user may have moved on to another.
    const conceal = (event: Event): void => event.stopPropagation();
    container.addEventListener("focusin", conceal);
    heir?.focus({ preventScroll: true });
    container.removeEventListener("focusin", conceal);
  };
  const note = ({ target }: Event): void => {
    if (!(target instanceof HTMLElement)) return;
    const item = target.closest<HTMLElement>("[data-item]")?.dataset.item;
    last = { control: target, item, isPeak: target.closest(".mw-peak-card") !== null };
  };
  const forgetIfLeft = (): void =>
    void setTimeout(() => {
      if (!container.querySelector(":focus") && document.hasFocus()) last = null;
    });

  container.addEventListener("focusin", note, listening);
  container.addEventListener("focusout", forgetIfLeft, listening);
  const redraws = new MutationObserver(restore);
  redraws.observe(container, { childList: true, subtree: true });
  return () => {
    listening.abort();
    redraws.disconnect();
  };
}

function heirOf(container: HTMLElement, item: string | undefined, isPeak: boolean): HTMLElement | null {
  const card =
    item === undefined ? null : container.querySelector<HTMLElement>(`[data-item="${CSS.escape(item)}"]`);
  return (
    // In a confirmation that is Cancel, so that a key held down confirms nothing.
    card?.querySelector<HTMLElement>(".mw-fixes [data-closes]") ??
    card?.querySelector<HTMLElement>(".mw-fixes button") ??
    card ??
    container.querySelector<HTMLElement>(isPeak ? ".mw-frame" : ".mw-panel") ??
    container.querySelector<HTMLElement>("button")
  );
}
