const MOST = 20; // as many as there are crash records on disk

/** The last few ids of some kind, kept in this browser so that they outlast a reload. */
class Remembered {
  constructor(private readonly key: string) {}

  all(): string[] {
    try {
      return localStorage.getItem(this.key)?.split("\n") ?? [];
    } catch {
      return []; // a sandboxed frame has no storage
    }
  }

  add(id: string): void {
    const ids = [...this.all().filter((other) => other !== id), id];
    try {
      localStorage.setItem(this.key, ids.slice(-MOST).join("\n"));
    } catch {
      // Storage is full or forbidden, so it holds for this page only.
    }
  }
}

/** The journals whose crash card was closed. */
export const closedCrashes = new Remembered("jupyter-memwatch:closed-crashes");

/** The kernels for which the panel was opened. */
export const watchedKernels = new Remembered("jupyter-memwatch:watched-kernels");

/** A value for each owner, such as a journal or a notebook. It outlasts a reload, but not this browser tab. */
export class KeptInTab<Value> {
  constructor(private readonly name: string) {}

  get(owner: string | null): Value | null {
    try {
      return JSON.parse(sessionStorage.getItem(this.key(owner)) ?? "null") as Value | null;
    } catch {
      return null;
    }
  }

  set(owner: string | null, value: Value): void {
    try {
      if (owner) sessionStorage.setItem(this.key(owner), JSON.stringify(value));
    } catch {
      // As above.
    }
  }

  delete(owner: string): void {
    try {
      sessionStorage.removeItem(this.key(owner));
    } catch {
      // As above.
    }
  }

  private key(owner: string | null): string {
    return `jupyter-memwatch:${this.name}:${owner ?? ""}`;
  }
}
