/** Hosts the view in the offline report. */
import { mount } from "./view/mount";
import type { Update } from "./view/records";
import { Store } from "./view/store";

const container = document.getElementById("memwatch");
const data = document.getElementById("memwatch-data")?.textContent;
if (!container || !data) throw new Error("The report needs #memwatch and #memwatch-data.");

document.documentElement.style.colorScheme = "light dark";
const store = new Store({});
store.receive(JSON.parse(data) as Update);
mount(container, store, 240);
