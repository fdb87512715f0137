/**
 * Of each run of neighbours in one bucket, keep the lowest, the highest and the last, in order.
 * At one bucket a pixel the curve looks the same, and no peak is lost.
 */
export function thin<T>(
  items: readonly T[],
  bucketOf: (item: T) => number,
  valueOf: (item: T) => number,
): T[] {
  const kept: T[] = items.slice(0, 1);
  const [buckets, values] = [items.map(bucketOf), items.map(valueOf)];
  let [low, high] = [1, 1];
  for (let index = 1; index < items.length; index++) {
    const value = values[index] ?? 0;
    if (value < (values[low] ?? 0)) low = index;
    if (value > (values[high] ?? 0)) high = index;
    if (buckets[index + 1] === buckets[index]) continue;
    for (const chosen of new Set([Math.min(low, high), Math.max(low, high), index]))
      kept.push(items[chosen] as T);
    low = high = index + 1;
  }
  return kept;
}

/** The `count` items that score highest, in their original order. */
export function highest<T>(items: readonly T[], count: number, score: (item: T) => number): T[] {
  const chosen = new Set([...items].sort((a, b) => score(b) - score(a)).slice(0, count));
  return items.filter((item) => chosen.has(item));
}
