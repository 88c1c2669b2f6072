// Calls to the HTTP API. Addresses are relative, so the page works behind a path prefix.

import { session, setSession } from "./session.js";

/** @typedef {{ query?: Record<string, string | number | boolean>, body?: unknown, headers?: Record<string, string> }} Options */

const READ_PATIENCE_MS = 30_000;

/** An answer other than success, with the broker's reason. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {string} name */
function segment(name) {
  // Browsers resolve these even when they are encoded, and the request would then act on something else.
  if (name === "." || name === "..") throw new Error(`A browser cannot address the name “${name}”.`);
  return encodeURIComponent(name);
}

/** @type {(name: string) => string} */
export const exchangeInPath = (name) => name || "amq.default";

/**
 * @param {string} method
 * @param {string[]} path
 * @param {Options} options A `Blob` is sent as it is, and any other body as JSON.
 */
export async function send(method, path, { query = {}, body, headers } = {}) {
  const search = Object.entries(query).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
  const response = await fetch(`api/${path.map(segment).join("/")}${search.length ? "?" : ""}${search.join("&")}`, {
    method,
    cache: "no-store",
    signal: method === "GET" ? AbortSignal.timeout(READ_PATIENCE_MS) : null,
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: {
      Authorization: session()?.authorization ?? "",
      "Content-Type": "application/json",
      "X-Requested-With": "springhare",
      ...headers,
    },
  }).catch((cause) => {
    throw new Error("The broker does not answer.", { cause });
  });
  if (response.ok) return response;
  // A 401 may also mean missing permissions. Only wrong credentials end the session.
  if (response.status === 401 && path[0] !== "whoami") await confirmSession();
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(response.status, answer.reason ?? `The request failed with status ${response.status}.`);
}

/** @type {<Answer>(method: string, path: string[], options?: Options) => Promise<Answer>} */
export const call = async (method, path, options) =>
  JSON.parse((await (await send(method, path, options)).text()) || "null");

/** @type {<Answer>(path: string[], query?: Options["query"]) => Promise<Answer>} */
export const get = (path, query) => call("GET", path, { query });

/** A string or a number of JSON. Strings are matched only so that the digits in them are left alone. */
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * Like `get`, but an integer that JavaScript would round becomes a string of its digits.
 * @type {<Answer>(path: string[], query?: Options["query"]) => Promise<Answer>}
 */
export async function getExact(path, query) {
  const text = await (await send("GET", path, { query })).text();
  const isTooLong = (/** @type {string} */ token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(JSON_TOKEN, (token) => (isTooLong(token) ? `"${token}"` : token)));
}

/** @type {(path: string[], body: unknown) => Promise<Response>} */
export const put = (path, body) => send("PUT", path, { body });

/** @type {(error: unknown, status: number) => boolean} */
export const isRefusal = (error, status) => error instanceof Refusal && error.status === status;

/**
 * Like `put`, but fails if the object already exists.
 * @param {string[]} path
 * @param {unknown} body
 */
export async function create(path, body) {
  try {
    await get(path);
  } catch (error) {
    if (isRefusal(error, 404)) return put(path, body);
    throw error;
  }
  throw new Error(`“${path.at(-1)}” exists already.`);
}

/** @type {(authorization: string) => Promise<User & { login_session_timeout?: number }>} */
const whoami = (authorization) => call("GET", ["whoami"], { headers: { Authorization: authorization } });

/**
 * @param {string} authorization
 * @param {import("./sign-on.js").SignOnState} [signOn]
 */
export async function logIn(authorization, signOn) {
  const { name, tags, login_session_timeout: minutes } = await whoami(authorization);
  setSession({ name, tags, authorization, signOn, ...(minutes ? { endsAt: Date.now() + minutes * 60_000 } : {}) });
}

/** Reloads the user's tags, and logs out if the credentials are no longer valid. */
export async function confirmSession() {
  const asked = session();
  if (!asked) return;
  const next = await whoami(asked.authorization).then(
    ({ tags }) => ({ ...asked, tags }),
    (error) => (isRefusal(error, 401) ? null : asked),
  );
  if (session()?.authorization === asked.authorization) setSession(next);
}

/** @type {() => Promise<string[]>} */
export const vhostNames = async () =>
  /** @type {Vhost[]} */ (await get(["vhosts"], { columns: "name", sort: "name" })).map(({ name }) => name);
