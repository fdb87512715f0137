const LIGHT = {
  kernel: "#2563eb",
  file: "#8ba3c7",
  children: "#0d9488",
  overflow: "#be185d",
  gpu: "#9333ea",
  peak: "#c2570c",
  danger: "#d12f2f",
  good: "#15803d",
  muted: "#626b78",
  text: "#1f2328",
};

export type Palette = typeof LIGHT;

const DARK: Palette = {
  kernel: "#6ea8fe",
  file: "#5f7597",
  children: "#2dd4bf",
  overflow: "#f9a8d4",
  gpu: "#c792fc",
  peak: "#fbb04b",
  danger: "#ff8585",
  good: "#5fd38d",
  muted: "#a0a8b4",
  text: "#e6e8eb",
};

export function fade(color: string, opacity: number): string {
  const channels = [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16));
  return `rgba(${channels.join(",")},${opacity})`;
}

export function isJupyter(): boolean {
  return document.body.dataset.jpThemeLight !== undefined;
}

/** Jupyter says which theme it has. Elsewhere the background decides: VS Code's is white in any theme. */
export function paletteFor(container: HTMLElement): Palette {
  if (isJupyter()) return document.body.dataset.jpThemeLight === "true" ? LIGHT : DARK;
  for (let node: Element | null = container; node; node = node.parentElement) {
    const isLight = isLightColor(getComputedStyle(node).backgroundColor);
    if (isLight !== null) return isLight ? LIGHT : DARK;
  }
  return isLightColor(getComputedStyle(container).color) ? DARK : LIGHT;
}

/** Null for a colour that is mostly transparent, or is not given as rgb. */
function isLightColor(color: string): boolean | null {
  const [, green = 0, , opacity = 1] = color.match(/[\d.]+/g)?.map(Number) ?? [];
  return color.startsWith("rgb") && opacity > 0.5 ? green > 128 : null;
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
