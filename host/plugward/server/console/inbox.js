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
  #turns = { taken: 0, halts: 0, items: 0 };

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
    const turn = ++this.#turns.taken;
    const [items, { items: halts }] = [[], await this.#getHalts("halts")];
    if (this.#isLatest("halts", turn) && halts !== this.halts) {
      this.halts = halts;
      this.dispatchEvent(new Event("halts"));
    }
    let cursor = null;
    for (const get of this.#getters) {
      const page = await get("approvals", { cursor, limit: 1000 });
      items.push(...page.items);
      if (!(cursor = page.next)) break;
    }
    if (this.#isLatest("items", turn)) this.#become(items, Boolean(cursor));
  }

  /** Refreshes overlap, and a slow one must not undo what a later one has shown. */
  #isLatest(part, turn) {
    return turn === (this.#turns[part] = Math.max(this.#turns[part], turn));
  }

  #become(found, hasMore) {
    const items = found.filter(({ id }) => !this.#answered.has(id));
    const ids = (list) => list.map(({ id, votes }) => `${id} ${votes.length}`).join();
    if (ids(items) === ids(this.items) && hasMore === this.hasMore) return;
    Object.assign(this, { items, hasMore });
    this.dispatchEvent(new Event("change"));
  }
}
