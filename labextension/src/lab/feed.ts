import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection, type Kernel } from "@jupyterlab/services";

import { runningCell } from "../view/history";
import type { Update } from "../view/records";
import type { Notice, Store } from "../view/store";
import { REMOTE_KERNEL, SERVER_EXTENSION_OFF, SERVER_SILENT } from "./notices";

const COMM_TARGET = "jupyter_memwatch";
const SHORTEST_PAUSE_MS = 200;
const BUSY_PAUSE_MS = 500;
const IDLE_PAUSE_MS = 2000;

interface Options {
  readonly kernel: Kernel.IKernelConnection;
  readonly store: Store;
  /** Whether anyone would see an update. */
  readonly wanted: () => boolean;
  readonly troubleChanged: () => void;
}

/**
 * Brings one kernel's journal to a store. It polls the server, which answers however busy or dead the
 * kernel is, and falls back on a comm where the server can't read the journal.
 */
export class Feed {
  trouble: Notice | null = null;
  private cursor = "";
  private attached = false;
  private fallenBack = false;
  private comm: Kernel.IComm | null = null;
  private hurried = false;
  private disposed = false;

  constructor(private readonly options: Options) {
    void this.poll();
  }

  /** Something has probably changed, so don't wait out the pause. */
  hurry(): void {
    this.hurried = true;
  }

  /** A request to attach has just been sent. Opening the comm now puts it ahead of any cells to come. */
  attaching(): void {
    this.attached = false;
    if (this.fallenBack) this.openComm();
  }

  /** The kernel is recording, so a journal that the server can't find is out of its reach. */
  confirmAttached(): void {
    this.attached = true;
    this.hurry();
  }

  dispose(): void {
    this.disposed = true;
    this.closeComm();
  }

  private async poll(): Promise<void> {
    const { kernel, store, wanted } = this.options;
    let asked = -Infinity;
    while (!this.disposed && !this.fallenBack) {
      const busy = kernel.status === "busy" || runningCell(store.history) !== undefined;
      const due = this.hurried || performance.now() - asked >= (busy ? BUSY_PAUSE_MS : IDLE_PAUSE_MS);
      if (due && wanted() && !document.hidden) {
        this.hurried = false;
        asked = performance.now();
        await this.fetch().catch(() => this.report(SERVER_SILENT));
      }
      await new Promise((resolve) => setTimeout(resolve, SHORTEST_PAUSE_MS));
    }
  }

  private async fetch(): Promise<void> {
    const { kernel, store } = this.options;
    const { attached } = this;
    const settings = kernel.serverSettings;
    const route = URLExt.join(
      settings.baseUrl,
      "memwatch",
      "kernels",
      encodeURIComponent(kernel.id),
      "update",
    );
    const query = URLExt.objectToQueryString({ cursor: this.cursor });
    const response = await ServerConnection.makeRequest(route + query, {}, settings);
    const update = response.ok ? ((await response.json()) as Update) : null;
    if (this.disposed) return;

    if (response.status === 404) {
      // The route itself answers in JSON, for a kernel that has just been shut down.
      const routed = response.headers.get("Content-Type")?.includes("json");
      if (attached && !routed) this.fallBack(SERVER_EXTENSION_OFF);
    } else if (!update) {
      this.cursor = "";
      this.report(SERVER_SILENT);
    } else if (attached && update.status === "absent") {
      this.fallBack(REMOTE_KERNEL);
    } else {
      this.cursor = update.cursor;
      this.report(null);
      store.receive(update);
    }
  }

  private fallBack(reason: Notice): void {
    this.fallenBack = true;
    this.openComm();
    this.report(reason);
  }

  private openComm(): void {
    this.closeComm();
    this.comm = this.options.kernel.createComm(COMM_TARGET);
    this.comm.onMsg = ({ content }) => this.options.store.receive(content.data.update as unknown as Update);
    this.comm.open();
  }

  private closeComm(): void {
    const { kernel } = this.options;
    if (this.comm && !this.comm.isDisposed && !kernel.isDisposed && kernel.status !== "dead")
      this.comm.close();
    this.comm = null;
  }

  private report(trouble: Notice | null): void {
    this.trouble = trouble;
    this.options.troubleChanged();
  }
}
