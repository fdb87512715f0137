import { useEffect, useState } from "preact/hooks";

import { Chart } from "./chart/Chart";
import { counted } from "./format";
import { hasPeakDetail } from "./history";
import { Applied } from "./parts/Applied";
import { NoticeBox } from "./parts/basics";
import { Cells } from "./parts/Cells";
import { CrashCard } from "./parts/CrashCard";
import { Gauges } from "./parts/Gauges";
import { NearLimitControl, StopCard } from "./parts/NearLimit";
import { goToPeak, PeakCard } from "./parts/Peak";
import { KernelsAlone, Tabs } from "./parts/Tabs";
import type { Cell } from "./records";
import type { Notice, Store } from "./store";
import type { Palette } from "./theme";

const NOTHING_RECORDED: Notice = {
  title: "Nothing recorded yet",
  text: "The curve appears when the kernel sends its first reading.",
};

function stopped(store: Store): Notice | null {
  if (!store.host.send || store.history.status !== "off") return null;
  return {
    title: "Watching is off",
    text: "This is what was recorded before it stopped.",
    action: { label: "Start watching", run: () => void store.ask("start") },
  };
}

/** Redraws when the notebook's code changes, or what is known of the edits in it. */
function useNotebookChanges(store: Store): void {
  const sources = store.host.notebook?.()?.sources;
  const [, redraw] = useState({});
  useEffect(() => sources?.subscribe(() => redraw({})), [sources]);
}

/** The chart, and below it the peak that was last clicked. */
function Curve({ store, palette, height }: { store: Store; palette: Palette; height: number }) {
  const [serial, setSerial] = useState<number | null>(null);
  const chosen = store.history.cells.find((cell) => cell._view.serial === serial);
  const choose = (cell: Cell): void => {
    setSerial(cell._view.serial);
    goToPeak(store, cell);
  };
  return (
    <>
      <Chart host={store.host} history={store.history} palette={palette} height={height} choose={choose} />
      {chosen && hasPeakDetail(chosen) && (
        <PeakCard store={store} cell={chosen} close={() => setSerial(null)} />
      )}
    </>
  );
}

export function View({
  store,
  palette,
  chartHeight,
}: {
  store: Store;
  palette: Palette;
  chartHeight: number;
}) {
  const { history, crash } = store;
  const { state } = history;
  useNotebookChanges(store);
  const empty = !state && history.samples.length === 0;
  const notice = store.notice ?? stopped(store) ?? (empty ? NOTHING_RECORDED : null);
  // The crash card already has the curve, variables and advice of the kernel that it is about.
  const told = crash?.journal === history.journal;
  const unwatched = state?._view.unwatched_cells ?? 0;
  return (
    <>
      {crash && <CrashCard key={crash.journal} store={store} crash={crash} palette={palette} />}
      {notice && !notice.minor && <NoticeBox notice={notice} alone={empty && !crash} />}
      {/* There is no Plan tab now, and Undo must stay within reach. */}
      {(told || empty) && <Applied store={store} listsEdits />}
      {(told || empty) && store.host.machine && <KernelsAlone store={store} />}
      {told && <Cells store={store} />}
      {!told && !empty && (
        <>
          <StopCard store={store} />
          <div class="mw-head">
            {state && <Gauges history={history} state={state} />}
            {store.canAct && <NearLimitControl store={store} />}
          </div>
          <Curve key={history.journal} store={store} palette={palette} height={chartHeight} />
          <Tabs store={store} />
          {unwatched > 0 && (
            <p class="mw-note">
              {counted(unwatched, "cell")} ran while nothing was watching, and may have peaked higher.
            </p>
          )}
          {state?._view.notes.map((note) => (
            <p key={note} class="mw-note">
              {note}
            </p>
          ))}
        </>
      )}
      {notice?.minor && <NoticeBox notice={notice} alone={empty && !crash} />}
    </>
  );
}
