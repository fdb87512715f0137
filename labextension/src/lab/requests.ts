import type { Kernel } from "@jupyterlab/services";

import type { Outcome, Request } from "../view/records";
import { failure } from "../view/store";

export const NOT_INSTALLED = failure("jupyter-memwatch is not installed in this kernel's environment.");
export const ABORTED = failure("A cell ahead of this request failed, so nothing was done. Try again.");

interface Evaluation {
  readonly data?: { readonly "application/json"?: Outcome };
  readonly ename?: string;
  readonly evalue?: string;
}

/**
 * A silent execute request is the one message that always runs between cells. It is sent before this
 * function first yields, so requests and cells reach the kernel in the order in which they were made.
 */
export async function send(kernel: Kernel.IKernelConnection, request: Request): Promise<Outcome> {
  const literal = JSON.stringify(JSON.stringify(request)); // JSON's escapes are all valid in Python
  // An expression that raised would replace the traceback that %debug needs.
  const answer =
    `__import__("jupyter_memwatch.kernel.remote", fromlist=["_"]).answer(${literal}) ` +
    `if __import__("importlib.util").util.find_spec("jupyter_memwatch") else None`;
  const { content } = await kernel.requestExecute({
    code: "",
    user_expressions: { answer },
    silent: true,
    store_history: false,
    stop_on_error: false,
    allow_stdin: false,
  }).done;

  if (content.status === "error") return failure(`${content.ename}: ${content.evalue}`);
  if (content.status !== "ok") return ABORTED;
  const evaluation = content.user_expressions.answer as Evaluation | undefined;
  if (!evaluation) return failure("This kernel does not evaluate expressions. Use ipykernel.");
  if (evaluation.ename) return failure(`${evaluation.ename}: ${evaluation.evalue ?? ""}`);
  return evaluation.data?.["application/json"] ?? NOT_INSTALLED;
}
