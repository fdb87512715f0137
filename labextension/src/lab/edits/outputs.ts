/** A cell's outputs in a form that is small enough to keep, and the first difference between two of them. */
import type { ICodeCellModel } from "@jupyterlab/cells";

import type { Difference } from "../../view/host";
import { MARK } from "../outputs";
import { steadyLines, steadyMarkup, steadyStderr } from "./noise";

/** With a digest, the text only names what it stands for. */
interface Line {
  readonly text: string;
  readonly digest?: string;
}

/** Each part has its own order: how they interleave depends on when the kernel flushes. */
export type Outputs = Readonly<Record<(typeof PARTS)[number], readonly Line[]>>;

const PARTS = ["error", "stdout", "shown", "stderr"] as const;
// These print, and nothing tells their lines from the user's.
const OUR_PRINTING_MAGIC = /^\s*%memwatch +(?!(on|off|cells|vars|advice|plan|peak|crash)\b)\w/m;
const WIDGET = "application/vnd.jupyter.widget-view+json";

/** Null if the user's output can't be told from ours. */
export function outputsOf(cell: ICodeCellModel): Outputs | null {
  if (OUR_PRINTING_MAGIC.test(cell.sharedModel.getSource())) return null;
  const streams = { stdout: "", stderr: "" };
  const [error, shown]: [Line[], Line[][]] = [[], []];
  for (const output of cell.outputs.toJSON()) {
    const { output_type, name, text, ename, evalue, data, metadata } = output as Record<string, unknown>;
    if (output_type === "stream") streams[name === "stderr" ? "stderr" : "stdout"] += joined(text);
    else if (output_type === "error")
      error.push(...asLines(steadyLines(`${joined(ename)}: ${joined(evalue)}`)));
    else if (!Object.hasOwn(metadata ?? {}, MARK))
      shown.push(richLines((data ?? {}) as Record<string, unknown>));
  }
  const [stdout, stderr] = [steadyLines(streams.stdout), steadyStderr(streams.stderr)];
  return { error, stdout: asLines(stdout), shown: shown.flat(), stderr: asLines(stderr) };
}

export function isEmpty(outputs: Outputs): boolean {
  return PARTS.every((part) => outputs[part].length === 0);
}

export function firstDifference(earlier: Outputs, later: Outputs): Difference | null {
  for (const part of PARTS) {
    for (let index = 0; index < Math.max(earlier[part].length, later[part].length); index++) {
      const [before, after] = [earlier[part][index], later[part][index]];
      if (before?.text !== after?.text || before?.digest !== after?.digest)
        return { before: before?.text ?? null, after: after?.text ?? null };
    }
  }
  return null;
}

/** The readable forms come first, so that a difference is shown in words if it can be. */
function richLines(data: Record<string, unknown>): Line[] {
  const html = joined(data["text/html"]);
  const words = ["text/plain", "text/markdown", "text/latex"].map((type) => joined(data[type]));
  const others = Object.keys(data).filter((type) => type !== "text/plain" && type !== WIDGET);
  const digests = others.sort().map((type) => {
    const content = joined(data[type]);
    const isEncoded = type.startsWith("image/") && !type.includes("svg");
    const text = type.startsWith("image/") ? "A picture" : `The ${type} output`;
    return { text, digest: digest(isEncoded ? content.replace(/\s/g, "") : steadyMarkup(content)) };
  });
  return [...asLines(steadyLines([...words, visibleText(html)].join("\n"))), ...digests];
}

/** A parsed document is inert: it runs no script and loads nothing. */
function visibleText(html: string): string {
  if (!html) return "";
  const { body } = new DOMParser().parseFromString(html, "text/html");
  for (const hidden of body.querySelectorAll("script, style")) hidden.remove();
  return body.textContent.replace(/^[ \t]+/gm, "");
}

function asLines(texts: readonly string[]): Line[] {
  return texts.map((text) => ({ text }));
}

/** nbformat allows text as a list of lines. */
function joined(value: unknown): string {
  if (value === undefined || typeof value === "string") return value ?? "";
  const isLines = Array.isArray(value) && value.every((line) => typeof line === "string");
  return isLines ? value.join("") : JSON.stringify(value);
}

/** FNV-1a, since a page on plain HTTP has no `crypto.subtle`. */
function digest(text: string): string {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++)
    hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return `${text.length}:${hash}`;
}
