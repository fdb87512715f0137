/** Carries a change of a text over to a version that has other changes, line by line. */

/** `current`, changed as `from` is to `to`. Null if the lines to change are no longer as in `from`. */
export function merged(from: string, to: string, current: string): string | null {
  if (current === from) return to;
  const [base, goal, lines] = [from.split("\n"), to.split("\n"), current.split("\n")];
  const [inGoal, inCurrent] = [matches(base, goal), matches(base, lines)];
  const result = [...lines];
  // From the bottom up, so that the positions above stay as they are.
  for (const [above, below] of gaps([...inGoal.keys()]).reverse()) {
    const replacement = goal.slice((inGoal.get(above) ?? 0) + 1, inGoal.get(below));
    const count = below - above - 1;
    if (count === 0 && replacement.length === 0) continue;
    // An insertion has no lines of its own to find, so it goes by those around it.
    const [first, last] = count > 0 ? [above + 1, below - 1] : [above, below];
    const found = inCurrent.get(first);
    if (found === undefined) return null;
    for (let line = first; line <= last; line++)
      if (inCurrent.get(line) !== found + line - first) return null;

    const start = count > 0 ? found : found + 1;
    // A line that was added to the end of a block would be left behind when the block is unindented.
    const next = lines.findIndex((line, at) => at >= start + count && line.trim() !== "");
    const isAdded = next >= 0 && ![...inCurrent.values()].includes(next);
    if (isAdded && indent(lines[next]) > indent(replacement.at(-1))) return null;
    result.splice(start, count, ...replacement);
  }
  return result.join("\n");
}

function indent(line: string | undefined): number {
  return line?.search(/\S/) ?? Infinity;
}

function gaps(positions: readonly number[]): [number, number][] {
  return positions.slice(1).map((below, index) => [positions[index] ?? -1, below]);
}

/** The longest common run of lines, from positions in `a` to those in `b`. It includes one past each end. */
function matches(a: readonly string[], b: readonly string[]): Map<number, number> {
  const width = b.length + 1;
  const lengths = new Uint32Array((a.length + 1) * width);
  const length = (i: number, j: number): number => lengths[i * width + j] ?? 0;
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--)
      lengths[i * width + j] =
        a[i] === b[j] ? length(i + 1, j + 1) + 1 : Math.max(length(i + 1, j), length(i, j + 1));
  }
  const found = new Map([[-1, -1]]);
  for (let [i, j] = [0, 0]; i < a.length && j < b.length;) {
    if (a[i] === b[j]) found.set(i++, j++);
    else if (length(i + 1, j) >= length(i, j + 1)) i++;
    else j++;
  }
  return found.set(a.length, b.length);
}
