/** The chart's library alone. The widget loads it after its first paint. */
export { default } from "plotly.js-basic-dist-min";
