/** Hosts the view in the offline report. */
import { mount } from "./view/mount";
import type { Update } from "./view/records";
import { Store } from "./view/store";

const container = document.getElementById("memwatch");
const data = document.getElementById("memwatch-data")?.textContent;
if (!container || !data) throw new Error("The report needs #memwatch and #memwatch-data.");

document.documentElement.style.colorScheme = "light dark";
document.body.style.cssText =
  "max-width: 1000px; margin: 24px auto; padding: 0 16px; font-family: system-ui, sans-serif";
const heading = Object.assign(document.createElement("h1"), { textContent: document.title });
heading.style.cssText = "font-size: 18px; font-weight: 600; overflow-wrap: anywhere";
container.before(heading);
const store = new Store({});
store.receive(JSON.parse(data) as Update);
mount(container, store, 240);
