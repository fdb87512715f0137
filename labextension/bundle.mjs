// Builds the view once for each host. jupyter-builder then turns lib/ into the prebuilt extension.
import { build } from "esbuild";

// The style sheets are imported as text, since a widget may be shown inside a shadow root.
const shared = { bundle: true, loader: { ".css": "text" }, target: "es2022", logLevel: "warning" };
const standalone = { ...shared, minify: true, outdir: "../jupyter_memwatch/static" };

await Promise.all([
  build({ ...standalone, entryPoints: ["src/widget.ts"], format: "esm" }),
  build({ ...standalone, entryPoints: ["src/page.ts"], format: "iife" }),
  build({ ...shared, entryPoints: ["src/lab/index.ts"], format: "esm", packages: "external", outdir: "lib" }),
]);
