import type { Notice } from "../view/store";

export const NO_NOTEBOOK: Notice = {
  title: "No notebook is open",
  text: "Open a notebook with a Python kernel to see where its memory goes.",
};

export const NO_KERNEL: Notice = {
  title: "This notebook has no kernel",
  text: "Start one with Kernel › Change Kernel, and watching begins.",
};

export const STARTING: Notice = {
  title: "Waiting for the kernel",
  text: "Watching starts as soon as it is ready and has finished any running cells.",
};

const THROUGH_THE_KERNEL = "Readings come through the kernel instead, and pause while C code holds the GIL.";

export const SERVER_EXTENSION_OFF: Notice = {
  title: "The server extension is off",
  text: `${THROUGH_THE_KERNEL} Run this where Jupyter is installed, then restart it:`,
  code: "jupyter server extension enable jupyter_memwatch",
  minor: true,
};

export const REMOTE_KERNEL: Notice = {
  title: "The server can't read this kernel's record",
  text: `It is on another machine, or its disk can't be written. ${THROUGH_THE_KERNEL} If it dies, run:`,
  code: "%memwatch crash",
  minor: true,
};

export const SERVER_SILENT: Notice = {
  title: "The Jupyter server is not answering",
  text: "These figures may be old. Check that it is running and that you are still logged in.",
};

export function notPython(language: string): Notice {
  return {
    title: "Not a Python kernel",
    text: `This kernel runs ${language}. Choose a Python one with Kernel › Change Kernel.`,
  };
}

export function notInstalled(retry: () => void): Notice {
  return {
    title: "The kernel lacks jupyter-memwatch",
    text: "It runs in a different environment from Jupyter. Install the package there from a cell, with the path of your clone or its git URL:",
    code: "%pip install path/to/jupyter-memwatch",
    action: { label: "Try again", run: retry },
  };
}

export function notStarted(reason: string, start: () => void): Notice {
  return { title: "Watching is off", text: reason, action: { label: "Start watching", run: start } };
}
