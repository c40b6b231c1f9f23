// Keeping what is shown up to date, and knowing when it is not.

const STALE_AFTER = 3000; // with a poll's pause and the page's clock, within five seconds

const polls = new Set();

/** Why the page may be out of date, or `null`. */
export function staleness() {
  for (const { error } of polls) if (error) return error.message;
  const isLate = ({ started }) => started && performance.now() - started > STALE_AFTER;
  return [...polls].some(isLate) ? "the server is slow to answer" : null;
}

/**
 * Run `step` again and again, until `signal` aborts. The server also runs the gate, so the pause
 * grows to `thrift` times what a step took. One that is `slow` by nature never counts as late.
 */
export async function keepFresh(step, { signal, pause = 1000, thrift = 3, slow = false }) {
  const poll = { started: null, error: null };
  let took = 0;
  polls.add(poll);
  signal.addEventListener("abort", () => polls.delete(poll));
  while (!signal.aborted) {
    const rest = Math.min(slow ? 30_000 : 4000, Math.max(pause, poll.error ? 0 : thrift * took));
    await new Promise((resolve) => setTimeout(resolve, rest));
    if (signal.aborted) break;
    const started = performance.now();
    poll.started = slow ? null : started;
    poll.error = await step().then(
      () => null,
      (error) => error,
    );
    poll.started = null;
    took = performance.now() - started;
  }
  polls.delete(poll);
}

/** Show what `load` gives now, and again whenever that is another object. See `getter`. */
export async function showFresh(load, show, options) {
  let shown;
  async function step() {
    const value = await load();
    if (value !== shown) show((shown = value));
  }
  await step();
  keepFresh(step, options);
}
