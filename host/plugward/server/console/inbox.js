// Watching the pending approvals and the halts, whichever view is open.

import { getter } from "./api.js";
import { keepFresh } from "./live.js";

const MOST_PAGES = 10; // of up to 1,000 approvals or 4 MiB each

/** Sends `change` when `items` did, and `halts` when those did. */
export class Inbox extends EventTarget {
  items = [];
  hasMore = false;
  halts = null;
  #getHalts = getter();
  #getters = Array.from({ length: MOST_PAGES }, getter);
  #answered = new Set();

  async watch(signal) {
    await this.refresh();
    keepFresh(() => this.refresh(), { signal, thrift: 1 });
  }

  /** Take one out at once. A poll that was already under way must not bring it back. */
  answered(id) {
    this.#answered.add(id);
    this.#become(this.items, this.hasMore);
  }

  async refresh() {
    const [items, { items: halts }] = [[], await this.#getHalts("halts")];
    if (halts !== this.halts) {
      this.halts = halts;
      this.dispatchEvent(new Event("halts"));
    }
    let cursor = null;
    for (const get of this.#getters) {
      const page = await get("approvals", { cursor, limit: 1000 });
      items.push(...page.items);
      if (!(cursor = page.next)) break;
    }
    this.#become(items, Boolean(cursor));
  }

  #become(found, hasMore) {
    const items = found.filter(({ id }) => !this.#answered.has(id));
    const ids = (list) => list.map(({ id, votes }) => `${id} ${votes.length}`).join();
    if (ids(items) === ids(this.items) && hasMore === this.hasMore) return;
    Object.assign(this, { items, hasMore });
    this.dispatchEvent(new Event("change"));
  }
}
