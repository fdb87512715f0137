/** How a widget, which is a bundle of its own, reaches the JupyterLab extension if that is installed. */
import type { NotebookActions } from "./store";

const EVENT = "memwatch:find-notebook";

type Answer = (notebook: NotebookActions) => void;

export function findNotebook(from: HTMLElement): NotebookActions | undefined {
  let found: NotebookActions | undefined;
  const detail: Answer = (notebook) => (found = notebook);
  from.dispatchEvent(new CustomEvent(EVENT, { bubbles: true, composed: true, detail }));
  return found;
}

export function offerNotebook(around: HTMLElement, notebook: NotebookActions): void {
  around.addEventListener(EVENT, (event) => (event as CustomEvent<Answer>).detail(notebook));
}
