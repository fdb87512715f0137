import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

import noImportCircle from "./no-import-circle.mjs";

const MARKUP = "/^(innerHTML|outerHTML|insertAdjacentHTML|dangerouslySetInnerHTML)$/";

export default defineConfig(
  { ignores: ["lib", "src/view/records.ts"] },
  js.configs.recommended,
  {
    files: ["src/**/*.{ts,tsx}"],
    extends: [ts.configs.strictTypeChecked, ts.configs.stylisticTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { "react-hooks": hooks, local: { rules: { "no-import-circle": noImportCircle } } },
    rules: {
      "local/no-import-circle": "error",
      "react-hooks/rules-of-hooks": "error",
      "react-hooks/exhaustive-deps": "error",
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "no-restricted-syntax": [
        "error",
        {
          selector: `:matches(Identifier, JSXIdentifier)[name=${MARKUP}]`,
          message: "Names and source lines are text, never markup.",
        },
      ],
    },
  },
  {
    // The widget and the report run where JupyterLab is not.
    files: ["src/view/**", "src/widget.ts", "src/page.ts"],
    rules: { "no-restricted-imports": ["error", { patterns: ["@jupyterlab/*", "@lumino/*", "**/lab/*"] }] },
  },
);
