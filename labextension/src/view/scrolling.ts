/** What scrolls is the whole panel in the sidebar, and only the tab's content in a widget. */
import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

function scrollerOf(node: HTMLElement): HTMLElement | null {
  return node.closest<HTMLElement>(".mw-sidebar") ?? node.closest<HTMLElement>(".mw-panel");
}

/** Gives each tab a scroll position of its own. */
export function useScrollByTab(panel: RefObject<HTMLElement | null>, tab: string): void {
  const positions = useRef(new Map<string, number>());
  const shown = useRef<{ tab: string; top: number } | null>(null);
  // Read before the redraw, since shorter content would pull the position back.
  const before = panel.current && scrollerOf(panel.current);
  if (before && shown.current) shown.current.top = before.scrollTop;

  useLayoutEffect(() => {
    const node = panel.current;
    const scroller = node && scrollerOf(node);
    const left = shown.current;
    shown.current = { tab, top: 0 };
    if (!node || !scroller || !left) return;
    positions.current.set(left.tab, left.top);
    const bar = node.previousElementSibling?.getBoundingClientRect().height ?? 0;
    const offset = node.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
    const start = scroller === node ? 0 : scroller.scrollTop + offset - bar;
    // A tab that is new starts at its top, with the chart as much in sight as it was.
    scroller.scrollTop = positions.current.get(tab) ?? Math.min(left.top, start);
  }, [panel, tab]);
}

/** Never scrolls a notebook, in which the user may have moved on. */
export function bringIntoSight(node: HTMLElement): void {
  const scroller = scrollerOf(node);
  if (!scroller) return;
  const [own, frame] = [node.getBoundingClientRect(), scroller.getBoundingClientRect()];
  const bar = scroller.querySelector(".mw-bar")?.getBoundingClientRect().height ?? 0;
  scroller.scrollTop += Math.min(own.top - frame.top - bar, Math.max(0, own.bottom - frame.bottom));
}
