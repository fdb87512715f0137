import type { JupyterFrontEnd } from "@jupyterlab/application";
import type { ICellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";

import { announceKernelGone, offerNotebook } from "../view/bridge";
import type { Machine } from "../view/host";
import type { Outcome, Request } from "../view/records";
import { watchedKernels } from "../view/remembered";
import { failure, request, Store, type Notice } from "../view/store";
import { Feed } from "./feed";
import { actionsFor } from "./notebook";
import { NO_KERNEL, notInstalled, notPython, notStarted, STARTING } from "./notices";
import { PendingCells } from "./pending";
import { ABORTED, NOT_INSTALLED, send } from "./requests";

const TYPING_PAUSE_MS = 1500;

/** Follows one notebook through its kernels. It sends nothing to any of them until `start`. */
export class Watch {
  readonly store: Store;
  private readonly pending: PendingCells;
  private opening = true;
  private started = false;
  private restarting = false;
  private wasWatched = false;
  private feed: Feed | null = null;
  /** Why the kernel is not recording, as far as its last answer says. */
  private obstacle: Notice | null = null;
  private attempt = 0;
  private typingTimer = 0;

  constructor(
    private readonly panel: NotebookPanel,
    app: JupyterFrontEnd,
    machine: Machine,
  ) {
    this.pending = new PendingCells(panel);
    const notebook = actionsFor(panel, this.pending, app);
    offerNotebook(panel.node, notebook);
    this.store = new Store({
      isPanel: true,
      machine,
      send: (asked) => this.send(asked),
      notebook: () => notebook,
    });
    this.store.subscribe(() => this.onUpdate());

    const { sessionContext } = panel;
    sessionContext.kernelChanged.connect(this.onKernelChanged);
    sessionContext.statusChanged.connect(this.onStatus);
    sessionContext.connectionStatusChanged.connect(this.onConnection);
    panel.content.modelContentChanged.connect(this.tellSoon);
    void sessionContext.ready.then(() => {
      this.opening = false;
      if (this.started && !this.kernel) this.connect();
      // After a reload, the badges and the gauge come back even with the panel shut.
      if (this.kernel && watchedKernels.all().includes(this.kernel.id)) this.start();
    });
    panel.disposed.connect(() => {
      // Another view of the same notebook may keep the session alive.
      sessionContext.kernelChanged.disconnect(this.onKernelChanged);
      sessionContext.statusChanged.disconnect(this.onStatus);
      sessionContext.connectionStatusChanged.disconnect(this.onConnection);
      this.dropFeed();
    });
  }

  start(): void {
    this.feed?.hurry();
    if (this.started) return;
    this.started = true;
    this.connect();
  }

  /** Call before the cell is sent, so that the kernel first hears of any edits below it. */
  submitted(cell: ICellModel): void {
    this.pending.submit(cell);
    this.tellSources();
  }

  failed(cell: ICellModel): void {
    this.pending.fail(cell);
    this.tellSoon();
  }

  private get kernel(): Kernel.IKernelConnection | null {
    return this.panel.sessionContext.session?.kernel ?? null;
  }

  private readonly onKernelChanged = (_: unknown, { oldValue }: { oldValue: unknown }): void => {
    if (oldValue) this.tellWidgetsKernelIsGone();
    this.pending.reset({ restarted: false });
    this.restarting = false;
    if (this.started) this.connect();
  };

  private readonly onStatus = (_: unknown, status: Kernel.Status): void => {
    this.feed?.hurry();
    if (status !== "restarting" && status !== "autorestarting" && status !== "dead") return;
    this.tellWidgetsKernelIsGone();
    if (status === "dead") return;
    this.restarting = true;
    this.pending.reset({ restarted: true });
    if (this.feed) this.obstruct(STARTING);
    this.store.disconnect();
  };

  // This is the earliest moment at which the new process can be reached: ahead of Restart and Run All.
  private readonly onConnection = (_: unknown, status: Kernel.ConnectionStatus): void => {
    if (status !== "connected" || !this.restarting) return;
    this.restarting = false;
    if (this.feed) void this.attach("attach");
  };

  private tellWidgetsKernelIsGone(): void {
    for (const cell of this.panel.content.widgets) announceKernelGone(cell.node);
  }

  private connect(): void {
    const { kernel, panel, store } = this;
    this.dropFeed();
    if (!kernel) {
      store.disconnect();
      this.obstruct(this.opening ? STARTING : NO_KERNEL);
      return;
    }
    this.wasWatched = watchedKernels.all().includes(kernel.id);
    watchedKernels.add(kernel.id);
    store.clear();
    this.obstruct(STARTING);
    const begin = (language: string): void => {
      if (kernel !== this.kernel || panel.isDisposed) return;
      if (!/^i?python/i.test(language)) {
        this.obstruct(notPython(language));
        return;
      }
      this.feed = new Feed({
        kernel,
        store,
        wanted: () => panel.isVisible,
        troubleChanged: () => this.explain(),
      });
      void this.attach("attach");
    };
    // The spec is known at once; waiting for the kernel's own word would let a first cell go ahead of us.
    const language = panel.sessionContext.specsManager.specs?.kernelspecs[kernel.name]?.language;
    if (language) begin(language);
    else void kernel.info.then((info) => begin(info.language_info.name));
  }

  private dropFeed(): void {
    this.attempt++;
    this.feed?.dispose();
    this.feed = null;
  }

  private async attach(op: "attach" | "start"): Promise<void> {
    const { kernel, feed } = this;
    if (!kernel || !feed) return;
    const attempt = ++this.attempt;
    this.obstruct(STARTING);
    const answer = send(kernel, request(op));
    feed.attaching();
    // After a reload every cell looks pending until the journal is read, and saying so would void the buttons.
    if (this.wasWatched && this.pending.awaitsRecall) this.pending.untell();
    else this.tellSources();
    const outcome = await answer.catch(() => null); // a restart cancels it, and attaches afresh
    if (!outcome || attempt !== this.attempt) return;

    if (outcome === ABORTED) return this.attach(op);
    if (outcome.ok) feed.confirmAttached();
    if (outcome === NOT_INSTALLED) this.obstruct(notInstalled(() => void this.attach("attach")));
    else this.obstruct(outcome.ok ? null : notStarted(outcome.message, () => void this.attach("start")));
  }

  private async send(asked: Request): Promise<Outcome> {
    const { kernel } = this;
    if (!kernel) return failure(NO_KERNEL.text);
    this.tellSources();
    const outcome = await send(kernel, asked);
    this.feed?.hurry();
    return outcome;
  }

  private readonly tellSoon = (): void => {
    if (!this.feed) return;
    window.clearTimeout(this.typingTimer);
    this.typingTimer = window.setTimeout(() => this.tellSources(), TYPING_PAUSE_MS);
  };

  private tellSources(): void {
    const { kernel } = this;
    const listening = this.obstacle === STARTING || this.store.history.status === "watching";
    const cells = kernel && this.feed && listening && !this.restarting ? this.pending.takeNews() : null;
    if (!kernel || !cells) return;
    void send(kernel, request("sources", { cells }))
      .catch(() => null)
      .then((outcome) => {
        if (outcome?.ok) return;
        this.pending.untell();
        if (outcome === ABORTED) this.tellSoon();
      });
  }

  private onUpdate(): void {
    const { status, journal, cells } = this.store.history;
    if (status === "watching" && this.pending.recall(journal, cells)) this.tellSources();
    this.explain();
  }

  private obstruct(obstacle: Notice | null): void {
    this.obstacle = obstacle;
    this.explain();
  }

  private explain(): void {
    // A typed `%memwatch on`, or watching that began before a reload, overrides the last answer.
    const obstacle = this.store.history.status === "watching" ? null : this.obstacle;
    this.store.setNotice(obstacle ?? this.feed?.trouble ?? null);
  }
}
