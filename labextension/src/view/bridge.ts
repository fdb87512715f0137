/** How a widget, which is a bundle of its own, reaches the JupyterLab extension if that is installed. */
import type { NotebookActions } from "./host";
import { VERSION } from "./records";

// A widget comes from the kernel, and finds no extension of another version.
const FIND = `memwatch:find-notebook:${VERSION}`;
const GONE = "memwatch:kernel-gone";

type Answer = (notebook: NotebookActions) => void;

export function findNotebook(from: HTMLElement): NotebookActions | undefined {
  let found: NotebookActions | undefined;
  const detail: Answer = (notebook) => (found = notebook);
  from.dispatchEvent(new CustomEvent(FIND, { bubbles: true, composed: true, detail }));
  return found;
}

export function offerNotebook(around: HTMLElement, notebook: NotebookActions): void {
  around.addEventListener(FIND, (event) => (event as CustomEvent<Answer>).detail(notebook));
}

/** ipywidgets tells a widget of a restart that was asked for, but not of one that follows a crash. */
export function announceKernelGone(cell: HTMLElement): void {
  for (const widget of cell.querySelectorAll(".mw-widget")) widget.dispatchEvent(new Event(GONE));
}

export function onKernelGone(widget: HTMLElement, listener: () => void): void {
  widget.addEventListener(GONE, listener);
}
