// Keeps what is on show fresh, without becoming a load on the gateway.

/** Fires `change` when the page may need to be drawn again. */
export const updates = new EventTarget();

const PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 15_000;
/** A slow question, such as a search of a large store, is asked less often. */
const REST_PER_MS_TAKEN = 20;

/** @type {Feed<unknown>[]} */
let watched = [];

/**
 * One question that is asked over and over. After a failure it keeps its last answer.
 * @template T
 */
export class Feed {
  /** @type {T | undefined} */
  data;
  /** @type {Error | undefined} */
  error;
  answeredAt = 0;
  #load;
  #round = 0;
  #timer = 0;

  /** @param {() => Promise<T>} load */
  constructor(load) {
    this.#load = load;
  }

  async refresh() {
    this.stop();
    const [round, started] = [this.#round, performance.now()];
    const outcome = await this.#load().then(
      (data) => ({ data, error: undefined, answeredAt: Date.now() }),
      (error) => ({ error }),
    );
    if (round !== this.#round) {
      return;
    }
    Object.assign(this, outcome);
    const rest = this.error ? 0 : REST_PER_MS_TAKEN * (performance.now() - started);
    const pause = Math.min(Math.max(PAUSE_MS, rest), LONGEST_PAUSE_MS);
    this.#timer = setTimeout(() => document.hidden || this.refresh(), pause);
    redraw();
  }

  /** An answer that is on its way is dropped. */
  stop() {
    this.#round += 1;
    clearTimeout(this.#timer);
  }
}

/**
 * Keeps these feeds fresh, and no others.
 * @param {Feed<unknown>[]} feeds
 */
export function watch(feeds) {
  watched.forEach((feed) => feed.stop());
  watched = feeds;
  refresh();
}

export function refresh() {
  watched.forEach((feed) => feed.refresh());
}

export function redraw() {
  updates.dispatchEvent(new Event("change"));
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
