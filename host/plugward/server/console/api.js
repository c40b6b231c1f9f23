// Talking to the server. Paths are relative, so the console works wherever the app is mounted.

import { parse, stringify } from "./json.js";

const PATIENCE = 60_000;
const POLL_PATIENCE = 10_000; // a poll on a dead connection must make way for the next

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Whether the request may have had its effect all the same. */
export const isInDoubt = ({ code }) => ["unreachable", "commit_unknown"].includes(code);

/** Kept for this tab only, and never in a cookie, which another site could make the browser send. */
export const token = {
  get: () => sessionStorage.getItem("plugward.token"),
  set: (value) => sessionStorage.setItem("plugward.token", value),
  forget: () => sessionStorage.removeItem("plugward.token"),
};

/** The query string of the fields that have a value, with its `?`. */
export function search(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

async function send(path, { headers, patience = PATIENCE, ...options } = {}) {
  const bearer = token.get() && { Authorization: `Bearer ${token.get()}` };
  let response, text;
  try {
    const signal = AbortSignal.timeout(patience);
    response = await fetch(`v1/${path}`, {
      ...options,
      signal,
      headers: { ...headers, ...bearer },
    });
    text = await response.text();
  } catch {
    throw new ApiError("unreachable", "the server does not answer");
  }
  if (response.status === 304) return null;
  if (response.status === 401) dispatchEvent(new Event("plugward:unauthorized"));
  const body = response.headers.get("Content-Type") === "application/json" ? parse(text) : null;
  if (response.ok && body) return { body, tag: response.headers.get("ETag") };
  const { code, message } = body?.error ?? {};
  throw new ApiError(code ?? "unreachable", message ?? `the server answered ${response.status}`);
}

export const get = async (path, query = {}) => (await send(path + search(query))).body;

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await send(path, { method: "POST", headers, body: stringify(body) })).body;
}

/** Like `get`, for asking again and again: an unchanged answer is not sent, and is the same object. */
export function getter() {
  let last = null;
  return async (path, query = {}) => {
    const headers = last?.tag ? { "If-None-Match": last.tag } : {};
    last = (await send(path + search(query), { headers, patience: POLL_PATIENCE })) ?? last;
    return last.body;
  };
}
