/** The journals whose crash card was closed in this browser, so that a reload doesn't bring it back. */

const KEY = "jupyter-memwatch:closed-crashes";
const MOST = 20; // as many as are kept on disk

export function closedCrashes(): string[] {
  try {
    return localStorage.getItem(KEY)?.split("\n") ?? [];
  } catch {
    return []; // a sandboxed frame has no storage
  }
}

export function rememberClosed(journal: string): void {
  try {
    localStorage.setItem(KEY, [...closedCrashes(), journal].slice(-MOST).join("\n"));
  } catch {
    // Storage is full or forbidden, so the card stays closed for this page only.
  }
}
