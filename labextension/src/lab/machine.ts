/** All of the user's kernels: their figures from our route, and Jupyter's own ways to open or end one. */
import type { JupyterFrontEnd } from "@jupyterlab/application";
import { URLExt } from "@jupyterlab/coreutils";
import type { INotebookTracker } from "@jupyterlab/notebook";
import { ServerConnection } from "@jupyterlab/services";

import type { Machine } from "../view/host";
import type { Kernel, Kernels, Update } from "../view/records";
import { SERVER_SILENT } from "./notices";

const NO_ROUTE =
  "The list needs the server extension. Run `jupyter server extension enable jupyter_memwatch`, and restart Jupyter.";

export function machineOf(app: JupyterFrontEnd, notebooks: INotebookTracker): Machine {
  const { kernels, sessions, serverSettings } = app.serviceManager;
  const sessionsOf = ({ kernel_id }: Kernel) =>
    [...sessions.running()].filter(({ kernel }) => kernel?.id === kernel_id);
  const serves = ({ kernel_id }: Kernel): boolean =>
    [...kernels.running()].some(({ id }) => id === kernel_id);
  const lookedFor = new Set<string | null>();

  async function get<Answer>(...parts: string[]): Promise<Answer> {
    const url = URLExt.join(serverSettings.baseUrl, "memwatch", "kernels", ...parts);
    const response = await ServerConnection.makeRequest(url, {}, serverSettings).catch(() => null);
    if (response?.ok) return (await response.json()) as Answer;
    throw new Error(response?.status === 404 ? NO_ROUTE : `${SERVER_SILENT.title}.`);
  }

  return {
    serves,

    async list() {
      const census = await get<Kernels>();
      // Jupyter polls for kernels that another tab has started, but only every ten seconds.
      const strangers = census.kernels.filter(
        (kernel) => !serves(kernel) && !lookedFor.has(kernel.kernel_id),
      );
      for (const { kernel_id } of strangers) lookedFor.add(kernel_id);
      if (strangers.length > 0) await Promise.all([kernels.refreshRunning(), sessions.refreshRunning()]);
      return census;
    },

    variablesOf: async (id) => (await get<Update>(encodeURIComponent(id), "update")).state?.variables ?? [],

    isCurrent: ({ kernel_id }) => notebooks.currentWidget?.sessionContext.session?.kernel?.id === kernel_id,

    opener(kernel) {
      const path = sessionsOf(kernel).find(({ type }) => type === "notebook")?.path;
      return path
        ? () => void app.commands.execute("docmanager:open", { path, factory: "Notebook" })
        : undefined;
    },

    async shutDown(kernel) {
      const [session] = sessionsOf(kernel);
      await (session ? sessions.shutdown(session.id) : kernels.shutdown(kernel.kernel_id ?? ""));
    },
  };
}
