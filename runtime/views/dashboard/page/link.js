// Asks the server for the state, twice a second and whenever the view changes.
import { onNewView, question } from "./address.js";

const PATIENCE_MS = 5000;
const [PAGE] = crypto.getRandomValues(new Uint32Array(1)); // By which a run that ends knows that this page has heard.

/**
 * @type {{ page: Page | null, silentSince: number | null, error: string }}
 * `page` is the last state seen. `silentSince` is the Unix time since which the server has not answered, or null.
 */
export const link = { page: null, silentSince: null, error: "" };

/** @param {() => void} onNews */
export function keepAsking(onNews) {
  /** @type {string | null} */
  let answered = null;
  /** @type {number | null} */
  let waitingSince = null;
  let heard = Date.now();

  async function ask() {
    const asked = question();
    const before = { ...link };
    waitingSince = Date.now();
    try {
      const response = await fetch(`state?${asked}&page=${PAGE}&seen=${asked === answered ? link.page.version : ""}`);
      const body = await response.text();
      if (response.status === 200) {
        /** @type {State} */
        const state = JSON.parse(body);
        [link.page, answered] = [{ ...state, ...state.run }, asked];
      }
      Object.assign(link, { silentSince: null, error: response.ok ? "" : body });
      heard = Date.now();
    } catch {
      link.silentSince = heard / 1000;
    }
    waitingSince = null;
    if (asked !== question()) ask();
    if (link.page !== before.page || link.silentSince !== before.silentSince || link.error !== before.error) onNews();
  }

  function tick() {
    if (waitingSince === null) return ask();
    // A server that is suspended takes the connection, and says nothing.
    if (Date.now() - waitingSince < PATIENCE_MS || link.silentSince) return;
    link.silentSince = heard / 1000;
    onNews();
  }

  new Worker("ticker.js").onmessage = tick;
  onNewView(() => question() !== answered && tick());
  tick();
}
