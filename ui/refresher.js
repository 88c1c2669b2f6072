// Refreshes the view that is open: it reloads the view's data, shows any error, and stops when the user leaves.

import { isRefusal } from "./api.js";
import { h, update } from "./dom.js";
import { reason } from "./format.js";

export const POLL_MS = 2000;

/** @typedef {(refresher: Refresher, ...names: string[]) => import("./dom.js").Content} View */

/** Makes everything on the page reload its data. */
export function announceChange() {
  dispatchEvent(new Event("changed"));
}

export class Refresher {
  #leaving = new AbortController();
  /** @type {Map<unknown, string>} */
  #problems = new Map();
  banner = h("div", { class: "problems", role: "alert" });

  leave() {
    this.#leaving.abort();
  }

  /**
   * Runs `load` now and after each change. Runs never overlap, so an old answer cannot replace a newer one. The result
   * asks for another run.
   * @param {() => Promise<unknown>} load
   */
  watch(load) {
    const { signal } = this.#leaving;
    let running = false;
    let wanted = false;
    const run = async () => {
      wanted = true;
      if (running) return;
      running = true;
      while (wanted && !signal.aborted) {
        wanted = false;
        await this.#attempt(load);
      }
      running = false;
    };
    addEventListener("changed", run, { signal });
    queueMicrotask(run);
    return run;
  }

  /**
   * Like `watch`, and runs `load` again after each pause, for as long as the page can be seen.
   * @param {() => Promise<unknown>} load
   */
  poll(load, pauseMs = POLL_MS) {
    let timer = 0;
    const runIfSeen = () => document.hidden || run();
    const run = this.watch(() => {
      clearTimeout(timer);
      return load().finally(() => (timer = window.setTimeout(runIfSeen, pauseMs)));
    });
    document.addEventListener("visibilitychange", runIfSeen, { signal: this.#leaving.signal });
    return run;
  }

  /** @param {() => Promise<unknown>} load */
  async #attempt(load) {
    try {
      await load();
      this.#problems.delete(load);
    } catch (error) {
      this.#problems.set(load, isRefusal(error, 404) ? "This does not exist, or no longer does." : reason(error));
    }
    const texts = [...new Set(this.#problems.values())];
    update(
      this.banner,
      texts.map((text) => h("p", { class: "problem" }, text)),
    );
  }
}
