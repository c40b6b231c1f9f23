// Watching the pending approvals, whichever view is open.

import { getter, repeat } from "./api.js";

/** Sends `change` when `items` did, and `link` after each try, with `error` set if it failed. */
export class Inbox extends EventTarget {
  items = null;
  hasMore = false;
  error = null;
  #getters = [getter()];
  #answered = new Set();

  watch(signal) {
    repeat(() => this.#refresh(), { pause: 1000, thrift: 1, signal });
  }

  showMore() {
    this.#getters.push(getter());
  }

  /** Take one out at once. A poll that was already under way must not bring it back. */
  answered(id) {
    this.#answered.add(id);
    this.#become(this.items, this.hasMore);
  }

  async #refresh() {
    try {
      const items = [];
      let cursor = null;
      for (const get of this.#getters) {
        const page = await get("approvals", { cursor });
        items.push(...page.items);
        if (!(cursor = page.next)) break;
      }
      this.error = null;
      this.#become(items, Boolean(cursor));
    } catch (error) {
      this.error = error;
    }
    this.dispatchEvent(new Event("link"));
  }

  #become(found, hasMore) {
    const items = found.filter(({ id }) => !this.#answered.has(id));
    const ids = (list) => list?.map(({ id, votes }) => `${id} ${votes.length}`).join();
    if (ids(items) === ids(this.items) && hasMore === this.hasMore) return;
    Object.assign(this, { items, hasMore });
    this.dispatchEvent(new Event("change"));
  }
}
