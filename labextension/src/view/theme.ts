const LIGHT = {
  kernel: "#2563eb",
  file: "#8ba3c7",
  children: "#0d9488",
  gpu: "#9333ea",
  peak: "#c2570c",
  danger: "#d12f2f",
  good: "#15803d",
  muted: "#626b78",
};

export type Palette = typeof LIGHT;

const DARK: Palette = {
  kernel: "#6ea8fe",
  file: "#5f7597",
  children: "#2dd4bf",
  gpu: "#c792fc",
  peak: "#fbb04b",
  danger: "#ff8585",
  good: "#5fd38d",
  muted: "#a0a8b4",
};

export function fade(color: string, opacity: number): string {
  const channels = [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));
  return `rgba(${channels.join(",")},${opacity})`;
}

/** Jupyter says which theme it has. Any other host is dark if its text is light. */
export function paletteFor(container: HTMLElement): Palette {
  const { jpThemeLight } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "true" ? LIGHT : DARK;
  const green = Number(getComputedStyle(container).color.match(/[\d.]+/g)?.[1]);
  return green > 128 ? DARK : LIGHT;
}

export function onThemeChange(listener: () => void): () => void {
  const observer = new MutationObserver(listener);
  const attributeFilter = ["data-jp-theme-light", "data-vscode-theme-kind", "data-theme", "theme"];
  for (const node of [document.documentElement, document.body]) observer.observe(node, { attributeFilter });
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", listener);
  return () => {
    observer.disconnect();
    scheme.removeEventListener("change", listener);
  };
}
