// Draws the server's state as the address asks to see it.
import { addressOfRun, onNewView } from "./address.js";
import { dropUnusedCharts } from "./chart.js";
import { folderView } from "./folder_view.js";
import { clock, spoken } from "./format.js";
import { keepAsking, link } from "./link.js";
import { pill } from "./parts.js";
import { h, render } from "./preact.js";
import { runView } from "./run_view.js";
import { verdictOf } from "./verdict.js";

function draw() {
  const { page, silentSince, error } = link;
  const verdict = page?.started > 0 ? verdictOf(page, silentSince) : null;
  const isInFolder = page && page.folder !== null && !page.runs;
  const name = isInFolder ? page.name.slice(page.folder.length).replace(/^\//, "") : (page?.folder ?? page?.name ?? "");
  const problem = error || (page?.problem !== verdict?.reason && page?.problem);
  document.title = [verdict && spoken(verdict.word), name, "troupe"].filter(Boolean).join(" · ");
  const focused = document.activeElement;
  render(
    [
      h(
        "header",
        { id: "top" },
        h("span", { class: "brand" }, "troupe"),
        isInFolder && h("a", { id: "folder", href: addressOfRun(null) }, page.folder),
        h("h1", { id: "name", tabindex: -1 }, name),
        verdict && pill(verdict.word, { id: "outcome" }),
        h(
          "span",
          { id: "link", role: "status" },
          silentSince && `No answer from the server since ${clock(silentSince)}. This is the last state seen.`,
        ),
      ),
      h(
        "main",
        null,
        problem && h("pre", { id: "problem", class: "card problem" }, problem),
        page && (page.runs ? folderView(page) : runView(page, verdict)),
      ),
    ],
    document.body,
  );
  // A row that has moved in its table has lost the focus, and so has one that has opened its run.
  if (focused instanceof HTMLElement && focused !== document.body && document.activeElement === document.body)
    (focused.isConnected ? focused : document.getElementById("name")).focus({ preventScroll: true });
  dropUnusedCharts();
}

// Between press and release, a row that moved would take the click with it.
function drawUnlessPressed() {
  if (document.querySelector("table:active")) requestAnimationFrame(drawUnlessPressed);
  else draw();
}

onNewView(draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
keepAsking(drawUnlessPressed);
