/** Takes out of an output what differs between any two runs. All else counts, a user's own timings too. */

/* eslint-disable no-control-regex -- terminals are steered by control characters */
const COLOURS = /\x1b\[[\d;?]*[A-Za-z]/g;
const BACKSPACES = /\x08+/g;
const NESTED_BAR = /^.*\] *\x1b\[A/gm; // it moves the cursor up again, which JupyterLab ignores
const ADDRESS = /0x(?:(?<=\bat 0x)[\da-f]+|(?<=<[^<>]{1,200} 0x)[\da-f]{9,})/gi;
const MAGIC_TIMING = /^(CPU times|Wall time|Compiler) ?: |^The slowest run took | per loop \(mean ± std/;
const TQDM_CLOCK = / \[\d+:\d\d/; // a quick test, since the full one is slow on long lines
const TQDM = /^(.*?) *(?:(\d+)%\|[^|]*\| *)?\S+ \[[\d:]+(?:<[\d:?]+)?, +[\d.?]+\S*\/\w+(.*?)\]/;
const KERAS =
  /^ *(\d+)\/(\d+|Unknown)(?: ━+| \[[=>.]+\])?(?: -)? (?:ETA: )?[\d:]+s?(?:(?: -)? \d+[mu]?s\/(?:step|epoch))+/;
const KERAS_UNFINISHED = /^ *\d+\/\d+ \[[=>.]+\] - ETA: /;
// An edit moves and rewrites the lines that a warning quotes.
const WARNING = /^(?:\S*ipykernel_\d+\S*|<ipython-input\S*):\d+: (\w+: .*)/;
const LOG_CLOCK = /^(?:\[?\d{4}-\d\d-\d\d[ T]|[IWEF]\d{4} )\d\d:\d\d:\d+(?:[.,]\d+)?(?: +\d+(?= \S+:\d+\]))?/;
const OUR_WARNING = "memwatch: ";
const CODE = /^(\s|[%#]|(import|from|with|for|del) |[\w.]+(\(| \+?= ))/;
const UUID = /[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}/g;

/** The lines that a person would see in the end. */
export function steadyLines(text: string): string[] {
  const lines = text
    .replace(NESTED_BAR, "")
    .replace(COLOURS, "")
    .replace(BACKSPACES, "\r")
    .split("\n")
    .map((line) => line.trimEnd().split("\r").at(-1) ?? "")
    .filter((line) => !MAGIC_TIMING.test(line));
  const steady: string[] = [];
  for (const line of lines) {
    const plain = withoutProgress(line);
    const isRedrawn = plain !== line && plain === steady.at(-1);
    if (plain.trim() !== "" && !isRedrawn) steady.push(plain.replace(ADDRESS, "0x…"));
  }
  return steady;
}

/** Keeps what a finished bar says, such as a loss. Which unfinished ones are left depends on timing. */
function withoutProgress(line: string): string {
  const tqdm = TQDM_CLOCK.test(line) ? TQDM.exec(line) : null;
  if (tqdm) {
    const [bar, title = "", percent, figures = ""] = tqdm;
    return (percent === "100" && figures ? `${title} 100%${figures}`.trim() : "") + line.slice(bar.length);
  }
  const keras = KERAS.exec(line);
  if (keras) return keras[1] === keras[2] ? `${keras[1]}/${keras[2]}${line.slice(keras[0].length)}` : "";
  return KERAS_UNFINISHED.test(line) ? "" : line;
}

export function steadyStderr(text: string): string[] {
  const steady: string[] = [];
  let quoted: RegExp | null = null; // matches the code that a warning goes on with
  for (const line of steadyLines(text)) {
    if (quoted?.test(line)) continue;
    const warning = WARNING.exec(line)?.[1];
    quoted = warning ? /^ {2}\S/ : line.startsWith(OUR_WARNING) ? CODE : null;
    if (quoted !== CODE) steady.push(warning ?? line.replace(LOG_CLOCK, "…"));
  }
  return steady;
}

/** HTML, SVG or JSON, less the ids that pandas, matplotlib and others make up each time. */
export function steadyMarkup(markup: string): string {
  const ids = new Set(Array.from(markup.matchAll(/\sid=["']([a-z][\w-]{5,})["']/gi), ([, id]) => id));
  return markup
    .replace(/<dc:date>[^<]*/g, "")
    .replace(/[\w-]{6,}/g, (word) => (ids.has(word) ? "id" : word))
    .replace(UUID, "id")
    .replace(/\bat 0x[\da-f]+/gi, "");
}
