/** Hosts the view in the offline report, in place of the picture and tables that need no script. */
import { providePlotly } from "./view/chart/plotly";
import { nameScript } from "./view/format";
import { mount } from "./view/mount";
import type { Update } from "./view/records";
import { Store } from "./view/store";

const container = document.getElementById("memwatch");
const data = document.getElementById("memwatch-data")?.textContent;
if (!container || !data) throw new Error("The report needs #memwatch and #memwatch-data.");

const update = JSON.parse(data) as Update;
const { is_script, notebook } = update.state?._view ?? {};
if (is_script && notebook) nameScript(notebook);
providePlotly(() => import("plotly.js-basic-dist-min"));
const store = new Store({});
store.receive(update);
mount(container, store, 240);
document.getElementById("memwatch-plain")?.remove();
