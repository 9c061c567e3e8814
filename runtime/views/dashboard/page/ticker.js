// A worker, because a tab in the background gets its own timers only once a minute, and would miss the end of a run.
setInterval(() => postMessage(null), 500);
